#!lua flags=allow-oom
-- End an attempt that definitely failed, and its run with it. The step gets no marker: it is kept, so that
-- run.retry() can resume from it.
-- In:  the attempt (see lib/attempt), cause, error; optional output
-- Out: 'ok' | 'repeat' | 'late'
--include attempt
local step, run, verdict = own_step({uncertain = true}, args.error)
if not step then return verdict end

local reason = abort(step, run)
if step.replay == 'never' then step.cut = nil end
set_aside(step, 'stopped')
fail_run(run, reason)
return 'ok'
