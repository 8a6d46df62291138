#!lua flags=allow-oom
-- End an attempt, and put its step in the dead-letter queue.
-- In:  the attempt (see lib/attempt), cause, error; optional output, cut (as for back_off)
-- Out: 'ok' | 'repeat' | 'late'
--include attempt
local step, run, verdict = own_step(not args.cut and 'no effect' or nil, args.error)
if not step then return verdict end

abort(step, run)
park(step, run, args.cause)
wind_down(run)
return 'ok'
