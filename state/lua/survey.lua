#!lua flags=allow-oom
-- Look at the next stretch of keys for sessions to archive or to delete. Workers share one pass through them.
-- In:  optional idle (for how long a session must rest to be archived), and cursor (for a pass of the caller's own)
-- Out: {the next cursor, or nothing if no pass is due; sessions to archive; sessions past their retention, each as
--      {session, head}; moves to settle}
--include moves
local STRETCH, SETTLE_AFTER, LONGEST_REST = 1000, 600000, 60000
local retention = redis.call('EXISTS', key.retention) == 1
local shared = redis.call('HMGET', key.meta, 'survey_cursor', 'survey_due')
local moves = args.idle and redis.call('ZRANGEBYSCORE', key.moves, '-inf', timer_now - SETTLE_AFTER, 'LIMIT', 0, 200) or {}
if not args.cursor and (not (args.idle or retention) or (tonumber(shared[2]) or 0) > timer_now) then
  return {false, {}, {}, moves}
end

-- A session is kept for the longest time that one of its agents or tasks asks for.
local function kept_for(fields)
  local usual = tonumber(setting(key.retention, '*')) or math.huge
  local longest
  for _, field in ipairs(fields) do
    if field == 'part_of' then return math.huge end
    local own = string.match(field, '^used:') and (setting(key.retention, string.match(field, '[^:/]*$')) or usual)
    if own then longest = math.max(longest or 0, tonumber(own) or math.huge) end
  end
  return longest or usual
end

local function has_expired(session, head)
  if head == '' or time_of(head) + kept_for(redis.call('HKEYS', key.about .. session)) > timer_now then return false end
  local first = first_run(session)
  return not (first and first.parent) and redis.call('EXISTS', key.session .. session) == 0
    and not select(2, residence(session))
end

local page = redis.call('SCAN', args.cursor or shared[1] or '0', 'MATCH', PREFIX .. '[aj][bo][ou]*', 'COUNT', STRETCH)
local idle, expired = {}, {}
for _, name in ipairs(page[2]) do
  -- One damaged session must not stop the pass.
  pcall(function()
    local kind, session = string.match(name, '^(%l+):(%x+)$', #PREFIX + 1)
    if kind == 'journal' and args.idle and seems_movable(session, args.idle) then idle[#idle + 1] = session end
    if kind == 'about' and retention and has_expired(session, head_of(session)) then
      expired[#expired + 1] = {session, head_of(session)}
    end
  end)
end
if not args.cursor then
  local rest = page[1] == '0' and math.min((args.idle or math.huge) / 4, LONGEST_REST) or 0
  stamp_format()
  redis.call('HSET', key.meta, 'survey_cursor', page[1], 'survey_due', math.floor(timer_now + rest))
end
return {page[1], idle, expired, moves}
