#!lua flags=allow-oom
-- End an attempt that may be made again, and delay its step.
-- In:  the attempt (see lib/attempt), cause, delay, counted; optional error, output, and
--      cut (it may have had an effect, so only a safe tool may run again)
-- Out: 'ok' | 'repeat' | 'late'
--include attempt
local step, run, verdict = own_step({uncertain = not args.cut}, args.error)
if not step then return verdict end

abort(step, run)
if args.counted then step.failures = (step.failures or 0) + 1 end
-- A tool that could act only once says that it did not.
step.cut = step.replay == 'safe' and (step.cut or args.cut) or nil
if args.delay > 0 then delay(step, timer_now + args.delay) else enqueue(step) end
wind_down(run)
return 'ok'
