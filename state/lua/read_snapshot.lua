#!lua flags=no-writes
-- The part of a session that is in Redis, as it is stored, a piece at a time.
-- In:  session; optional since (an entry's id, which is left out), runs, values (references), names (of other keys)
-- Out: {head, the archive's binding, a page of entries, keys}, where a key is {name, type, content}. With no option, the
--      keys are the session's own, and its values are only named.
--include records
local PAGE, PAGE_BYTES = 200, 8 * 1024 * 1024
local READS = {hash = {'HGETALL'}, list = {'LRANGE', 0, -1}, set = {'SMEMBERS'}}
local session, keys, entries = args.session, {}, {}
need_known_format(session)

local function add(name)
  local kind = redis.call('TYPE', PREFIX .. name).ok
  if READS[kind] then keys[#keys + 1] = {name, kind, redis.call(READS[kind][1], PREFIX .. name, unpack(READS[kind], 2))} end
end

if args.runs then
  for _, id in ipairs(args.runs) do
    add('run:' .. id)
    local run = peek_run(id)
    if run and run.status ~= 'done' and run.status ~= 'cancelled' then
      for _, kind in ipairs({'steps:', 'undo:', 'children:', 'halted:', 'signals:', 'listeners:'}) do add(kind .. id) end
      for _, step in ipairs(load_steps(run)) do
        if step.inner then add('inner:' .. step_ref(step)) end
        local deadline = step.holder and redis.call('ZSCORE', key.held .. step.holder, step_ref(step))
        if deadline then keys[#keys + 1] = {'deadline:' .. step_ref(step), 'list', {deadline}} end
      end
    end
  end
elseif args.values then
  local found, bytes = {}, 0
  for _, reference in ipairs(args.values) do
    if bytes > PAGE_BYTES then break end
    found[#found + 1] = reference
    found[#found + 1] = redis.call('HGET', key.values .. session, reference) or ''
    bytes = bytes + #found[#found]
  end
  keys[1] = {'values:' .. session, 'hash', found}
elseif args.names then
  for _, name in ipairs(args.names) do add(name) end
else
  for i, entry in ipairs(redis.call('XRANGE', key.journal .. session, args.since and '(' .. args.since or '-', '+', 'COUNT', PAGE)) do
    entries[i] = {entry[1], entry[2][2] or '', entry[2][4] or '', entry[2][6] or '', entry[2][8] or ''}
  end
  for _, kind in ipairs(args.since and {} or {'about:', 'docs:', 'signals:', 'signal_keys:', 'inbox:', 'forks:', 'derived:'}) do
    add(kind .. session)
  end
  if not args.since then keys[#keys + 1] = {'references:', 'set', redis.call('HKEYS', key.values .. session)} end
end
return {head_of(session), meta[7] or '', entries, keys}
