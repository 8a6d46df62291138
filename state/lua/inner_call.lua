#!lua flags=allow-oom
-- A harness calls one of perdure's tools: queue it as a step of the same run, or give what that step came to.
-- In:  the operation (see lib/inner), handler, queue, input, timeout (by which to put off the harness's deadline)
-- Out: {'done', marker, result} | {'queued'} | {'running'} | {'wait'} | {'mismatch'}
--include inner
--include leases
local step, run, memo, new = enter()
if not step then return memo end
if memo.entry then return result_of(run, memo) end
if new then
  save_memo(run.id, args.operation, memo)
  local call = new_step(run, args.operation, args.handler, args.queue)
  call.caller = step.id
  set_payload(call, 'input', keep(run.session, args.input))
  enqueue(call)
end
redis.call('ZADD', key.held .. step.holder, 'XX', 'GT', now + args.timeout, step_ref(step))
local pending = load_step(run.id, args.operation) or {}
if pending.parent then return {'mismatch'} end
local place = pending.place
return {(place == 'queued' or place == 'running') and not run.stop and place or 'wait'}
