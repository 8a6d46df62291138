#!lua flags=allow-oom
-- Store a summary as the start of the session's context, and queue the step again for its own request.
-- In:  the attempt (see lib/attempt), checkpoint; optional usage
-- Out: 'ok' | 'repeat' | 'late'
--include attempt
local step, run, verdict = own_step(nil)
if not step then return verdict end

local entry = record(run, {type = 'context', reason = 'summary', step = step.id, token = args.token, usage = args.usage},
  keep(run.session, args.checkpoint))
redis.call('HSET', key.about .. run.session, 'checkpoint', entry)
acquit(step)
step.resumed = true
enqueue(step)
wind_down(run)
return 'ok'
