#!lua flags=allow-oom
-- Look at the next stretch of keys for sessions to archive or to delete. Workers share one pass through them.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local moves = require('lib.sessions.moves')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')

local KEYS_PER_SCAN, KEYS_PER_CALL, SETTLE_AFTER, LONGEST_REST = 200, 1000, 600000, 60000

-- A session is kept for the longest time that one of its agents or tasks asks for.
local function kept_for(session)
  local usual, longest = tonumber(meta.setting(keys.retention(), '*')) or math.huge, nil
  for _, field in ipairs(redis.call('HKEYS', keys.about(session))) do
    if field == 'part_of' then return math.huge end
    local own = string.match(field, '^used:')
      and (meta.setting(keys.retention(), string.match(field, '[^:/]*$')) or usual)
    if own then longest = math.max(longest or 0, tonumber(own) or math.huge) end
  end
  return longest or usual
end

local function has_expired(session, head)
  local latest = math.max(journal.time_of(head), tonumber(redis.call('HGET', keys.about(session), 'signalled')) or 0)
  if head == '' or latest + kept_for(session) > clock.timers then return false end
  local first = moves.first_run(session)
  return not (first and first.parent)
    and redis.call('EXISTS', keys.session(session)) == 0
    and not residence.is_newer(session)
end

---@param args lifecycle.survey
---@return Survey
return function(args)
  local has_retention = redis.call('EXISTS', keys.retention()) == 1
  local shared_cursor, due = unpack(redis.call('HMGET', keys.meta(), 'survey_cursor', 'survey_due'))
  local old_moves = args.idle
    and redis.call('ZRANGEBYSCORE', keys.moves(), '-inf', clock.timers - SETTLE_AFTER, 'LIMIT', 0, 200)
  if not args.cursor and (not (args.idle or has_retention) or (tonumber(due) or 0) > clock.timers) then
    return replies.Survey({ moves = old_moves })
  end

  local idle, expired, cursor = {}, {}, args.cursor or shared_cursor or '0'
  local function look_at(kind, session)
    budget.spend(3)
    if kind == 'journal' and args.idle and moves.seems_movable(session, args.idle) then idle[#idle + 1] = session end
    local head = kind == 'about' and has_retention and journal.head(session)
    if head and has_expired(session, head) then
      expired[#expired + 1] = replies.Expired({ session = session, head = head })
    end
  end
  for _ = 1, KEYS_PER_CALL / KEYS_PER_SCAN do
    local names
    cursor, names = unpack(redis.call('SCAN', cursor, 'MATCH', call.prefix .. '[aj][bo][ou]*', 'COUNT', KEYS_PER_SCAN))
    -- One damaged session must not stop the pass.
    for _, name in ipairs(names) do
      pcall(look_at, string.match(name, '^(%l+):(%x+)$', #call.prefix + 1))
    end
    if cursor == '0' or budget.is_spent() then break end
  end
  if not args.cursor then
    local rest = cursor == '0' and math.min((args.idle or math.huge) / 4, LONGEST_REST) or 0
    meta.stamp()
    redis.call('HSET', keys.meta(), 'survey_cursor', cursor, 'survey_due', math.floor(clock.timers + rest))
  end
  return replies.Survey({ cursor = cursor, idle = idle, expired = expired, moves = old_moves })
end
