#!lua flags=allow-oom
-- ctx.step: give what the nested step came to, or store its intent and start it under the tool's lease.
-- A harness keeps its model's slots for as long as it runs. Each of its requests counts against the rates.
local attention = require('lib.steps.attention')
local clock = require('lib.core.clock')
local gates = require('lib.steps.gates')
local guards = require('lib.runs.guards')
local indexes = require('lib.core.indexes')
local keys = require('declared.keys')
local leases = require('lib.steps.leases')
local memos = require('lib.steps.memos')
local meta = require('lib.core.meta')
local pausing = require('lib.runs.pausing')
local replies = require('declared.replies')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

---@param step Step
---@param model ModelGates
local function pass_model(step, model)
  local holds = step.model_key == model.key
  local found = (not holds or step.requested == step.fence) and gates.of_model(model, step) or {}
  for _, gate in ipairs(holds and found or {}) do
    gate.limit.concurrency = nil
  end
  if not gates.try(step, found, holds) then return false end
  step.model_key, step.requested = model.key, step.fence
  return steps.save(step)
end

---@param step Step
local function granted(step, json) return replies.Progress({ state = 'run', lease = leases.describe(step, json) }) end

---@param args nested.step
---@return Progress
return function(args)
  local id, after = args.operation.id, args.operation.after
  if after and redis.call('HEXISTS', keys.steps(args.operation.run), after) == 1 then
    return replies.Progress({ state = 'wait' })
  end
  local reply, step, run, memo, is_new = memos.enter(args.operation)
  if reply then return reply end
  if memo.failed then return memos.failure(run, id, memo) end

  local nested = not is_new and steps.load(run.id, id) or nil
  if nested and nested.place == 'running' and nested.fence == args.token then
    return granted(nested, cjson.encode(nested))
  end
  if guards.must_stop(run, nested) then guards.enforce(run) end
  if run.stop or run.status or (nested and (nested.place ~= 'nested' or (nested.due or 0) > clock.timers)) then
    return replies.Progress({ state = 'wait' })
  end
  if meta.pauses and pausing.pauser(run) then return replies.Progress({ state = 'wait' }) end
  if args.model and not pass_model(step, args.model) then return replies.Progress({ state = 'held' }) end

  if is_new then memos.save(run.id, id, memo) end
  local input = not nested and values.keep(run.session, args.input)
  if not nested then
    nested = steps.new(run, id, args.handler or step.handler, step.queue)
    nested.parent, nested.attempt = step.id, memo.attempt or 0
    steps.set_payload(nested, 'input', input)
  end
  nested.reconcile, nested.on_uncertain = args.reconcile or nil, args.on_uncertain
  if nested.cut and attention.refuse_replay(nested, run, args.replay) then
    return replies.Progress({ state = 'wait' })
  end

  local intent = { type = 'intent', replay = args.replay, worker = step.holder, own = args.handler and true }
  if step.seen then intent.seen = step.seen end
  leases.begin_attempt(nested, run, args.token, intent, is_new and input)
  -- A tool's deadline counts from its latest step, so that a long batch is never interrupted for being long.
  indexes.raise(keys.held(step.holder), clock.now + args.timeout, steps.ref(step))
  if not is_new then return granted(nested, steps.save(nested)) end
  -- The worker has the context and the input already.
  return replies.Progress({ state = 'run', lease = replies.Granted({ record = steps.save(nested) }) })
end
