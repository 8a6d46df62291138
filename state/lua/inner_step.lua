#!lua flags=allow-oom
-- ctx.step: give what the nested step came to, or store its intent and start it under the tool's lease.
-- In:  the operation (see lib/inner), token, input, replay, timeout; optional reconcile
-- Out: {'done', marker, result} | {'failed', error} | {'run', lease} | {'wait'} | {'mismatch'}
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
if new then save_memo(run.id, args.operation, memo) end
if not nested then
  nested = new_step(run, args.operation, step.handler, step.queue)
  nested.parent, nested.attempt = step.id, memo.attempt or 0
  set_payload(nested, 'input', keep(run.session, args.input))
end
nested.reconcile = args.reconcile or nil
if refuse_replay(nested, run, args.replay) then return {'wait'} end

begin_attempt(nested, run, {replay = args.replay, worker = step.holder}, new and get_payload(nested, 'input'))
-- A tool's deadline counts from its latest step, so that a long batch is never cut for being long.
redis.call('ZADD', key.held .. step.holder, 'XX', 'GT', now + args.timeout, step_ref(step))
return {'run', lease_reply(nested, save_step(nested), {})}
