#!lua flags=allow-oom
-- End an attempt that may be made again, and delay its step.
-- In:  the attempt (see lib/attempt), cause, delay, counted (as how many failures); optional error, output, and
--      cut (it may have had an effect, so only a safe tool may run again)
-- Out: 'ok' | 'repeat' | 'late'
--include attempt
local step, run, verdict = own_step(not args.cut and 'no effect' or nil, args.error)
if not step then return verdict end

abort(step, run)
local counter = step.mode == 'reconcile' and 'checks' or 'failures'
if args.counted > 0 then step[counter] = (step[counter] or 0) + args.counted end
if args.delay > 0 then delay(step, timer_now + args.delay) else enqueue(step) end
wind_down(run)
return 'ok'
