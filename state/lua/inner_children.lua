#!lua flags=allow-oom
-- ctx.call and ctx.map: take the children's inputs, a page at a time, and start as many as may run.
-- In:  the operation (see lib/inner), total, limit, handler, context; optional step_input, and
--      items (each a run id, its session and its input, in one payload) with their offset
-- Out: {'done'} | {'more', the offset to send next} | {'wait'} | {'mismatch'} | {'deep'}
--include inner
--include children
local DEEPEST = 16
local step, run, memo, new = enter()
if not step then return memo end
local memos = memos_of(run.id, args.operation)
if new then
  if (run.depth or 0) >= DEEPEST then return {'deep'} end
  memo.total, memo.limit, memo.loaded, memo.started, memo.ended = args.total, args.limit, 0, 0, 0
  memo.handler, memo.step_input = args.handler, args.step_input
  redis.call('HSET', memos, args.operation .. ':context', ARGV[args.context])
  record(run, {type = 'spawned', step = args.operation, handler = args.handler, total = args.total})
end
if memo.ended == memo.total and not new then return {'done'} end

local before = memo.loaded + memo.started
for _, item in ipairs(args.offset == memo.loaded and args.items or {}) do
  redis.call('HSET', memos, args.operation .. '#' .. memo.loaded, ARGV[item.payload])
  memo.loaded = memo.loaded + 1
end
start_children(run, args.operation, memo)
if new or memo.loaded + memo.started > before then save_memo(run.id, args.operation, memo) end
if memo.loaded < memo.total and not run.stop then return {'more', memo.loaded} end
return {memo.ended == memo.total and 'done' or 'wait'}
