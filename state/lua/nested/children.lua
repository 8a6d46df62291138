#!lua flags=allow-oom
-- ctx.call and ctx.map: take the children's inputs, a page at a time, and start those that may run.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local children = require('lib.runs.children')
local journal = require('lib.sessions.journal')
local memos = require('lib.steps.memos')
local replies = require('declared.replies')

local DEEPEST = 16

---@param args nested.children
---@return Progress
return function(args)
  local id = args.operation.id
  local reply, step, run, memo, is_new = memos.enter(args.operation)
  if reply then return reply end
  local hash = memos.key(run.id, id)
  if is_new then
    if (run.depth or 0) >= DEEPEST then return replies.Progress({ state = 'deep' }) end
    memo.total, memo.limit, memo.loaded, memo.started, memo.ended = args.total, args.limit, 0, 0, 0
    memo.handler, memo.step_input = args.handler, args.step_input
    redis.call('HSET', hash, id .. ':context', call.payload(args.context))
    journal.record(run, { type = 'spawned', step = id, handler = args.handler, total = args.total, seen = step.seen })
  end

  local before = memo.loaded + memo.started
  for _, item in ipairs(args.offset == memo.loaded and args.items or {}) do
    redis.call('HSET', hash, id .. '#' .. memo.loaded, budget.spend_on(call.payload(item)))
    memo.loaded = memo.loaded + 1
    budget.spend(0.5)
  end
  children.start(run, id, memo)
  if is_new or memo.loaded + memo.started > before then memos.save(run.id, id, memo) end
  if memo.ended == memo.total then return replies.Progress({ state = 'done', offset = memo.total, at = memo.at }) end
  local has_more = not run.stop and (memo.loaded < memo.total or memos.can_start_child(memo))
  return replies.Progress({ state = has_more and 'more' or 'wait', offset = memo.loaded })
end
