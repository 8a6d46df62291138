#!lua flags=allow-oom
-- A harness calls one of perdure's tools: queue it as a step of the same run, or give what that step came to.
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local memos = require('lib.steps.memos')
local places = require('lib.steps.places')
local replies = require('declared.replies')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

---@param args nested.call
---@return Progress
return function(args)
  local id = args.operation.id
  local reply, step, run, memo, is_new = memos.enter(args.operation)
  if reply then return reply end
  if is_new then
    memos.save(run.id, id, memo)
    local called = steps.new(run, id, args.handler, args.queue)
    called.caller = step.id
    steps.set_payload(called, 'input', values.keep(run.session, args.input))
    places.enqueue(called)
  end
  redis.call('ZADD', keys.held(step.holder), 'XX', 'GT', clock.now + args.timeout, steps.ref(step))
  local pending = steps.load(run.id, id) or {}
  if pending.parent then return replies.Progress({ state = 'mismatch' }) end
  local place = not run.stop and pending.place
  return replies.Progress({ state = place == 'queued' and 'queued' or place == 'running' and 'running' or 'wait' })
end
