#!lua flags=allow-oom
-- End an attempt, and put its step in the dead-letter queue.
-- In:  the attempt (see lib/attempt), cause, error; optional output, cut (as for back_off)
-- Out: 'ok' | 'repeat' | 'late'
--include attempt
local step, run, verdict = own_step({uncertain = not args.cut}, args.error)
if not step then return verdict end

abort(step, run)
step.cut = step.replay == 'safe' and (step.cut or args.cut) or nil
park(step, run, args.cause)
wind_down(run)
return 'ok'
