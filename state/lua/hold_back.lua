#!lua flags=allow-oom
-- A model step's gates were closed. Free its worker, and have the next claim take it to their line.
-- In:  the attempt (see lib/attempt), model (see lib/gates)
-- Out: 'ok' | 'repeat' | 'late'
--include attempt
local step, run, verdict = own_step(nil)
if not step then return verdict end

note_wait(step, run)
acquit(step)
step.resumed, step.model = true, args.model
enqueue(step)
wind_down(run)
return 'ok'
