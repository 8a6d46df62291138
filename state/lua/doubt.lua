#!lua flags=allow-oom
-- End an attempt of a `never` tool that may or may not have taken effect.
-- In:  the attempt (see lib/attempt), cause, error; optional output
-- Out: 'ok' | 'repeat' | 'late'
--include attempt
local step, run, verdict = own_step({}, args.error)
if not step then return verdict end

abort(step, run)
step.cut = true
doubt(step, run)
wind_down(run)
return 'ok'
