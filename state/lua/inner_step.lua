#!lua flags=allow-oom
-- ctx.step: give what the nested step came to, or store its intent and start it under the tool's lease.
-- In:  the operation (see lib/inner), token, input, replay, timeout; optional reconcile and, from a harness,
--      handler (to show it under), on_uncertain and model (see lib/gates)
-- Out: {'done', marker, result} | {'failed', error} | {'run', lease} | {'wait'} | {'mismatch'} |
--      {'held'} (the model is at a limit)
--include inner
--include leases
local step, run, memo, new = enter()
if not step then return memo end
if memo.entry then return result_of(run, memo) end
if memo.failed then
  return {'failed', whole(run.session, redis.call('HGET', memos_of(run.id, args.operation), args.operation .. ':error'))}
end

local nested = load_step(run.id, args.operation)
if nested and nested.place == 'running' and nested.fence == args.token then
  return {'run', lease_reply(nested, cjson.encode(nested), {})}
end
if past_limits(run, nested) then enforce_limits(run) end
if run.stop or run.status or (nested and (nested.place ~= 'nested' or (nested.due or 0) > timer_now)) then
  return {'wait'}
end

-- A harness keeps its model's slots for as long as it runs. Each of its requests counts against the rates.
local function pass_model()
  local gates, holds = {}, step.model_key == args.model.key
  if not holds or step.requested == step.fence then add_model_gates(gates, args.model, step) end
  for _, gate in ipairs(holds and gates or {}) do gate.limit.concurrency = nil end
  if barred_by(gates, holds) then return false end
  if #gates > 0 then pass(step, gates) end
  step.model_key, step.requested = args.model.key, step.fence
  return save_step(step)
end

if args.model and not pass_model() then return {'held'} end
if new then save_memo(run.id, args.operation, memo) end
if not nested then
  nested = new_step(run, args.operation, args.handler or step.handler, step.queue)
  nested.parent, nested.attempt = step.id, memo.attempt or 0
  set_payload(nested, 'input', keep(run.session, args.input))
end
nested.reconcile, nested.on_uncertain = args.reconcile or nil, args.on_uncertain
if refuse_replay(nested, run, args.replay) then return {'wait'} end

begin_attempt(nested, run, {replay = args.replay, worker = step.holder, own = args.handler and true},
  new and get_payload(nested, 'input'))
-- A tool's deadline counts from its latest step, so that a long batch is never cut for being long.
redis.call('ZADD', key.held .. step.holder, 'XX', 'GT', now + args.timeout, step_ref(step))
return {'run', lease_reply(nested, save_step(nested), {})}
