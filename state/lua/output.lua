#!lua flags=allow-oom
-- Ask whether an attempt still holds its step, and if so store the end of its output so far.
-- In:  run, step, fence; optional output
-- Out: 1 if it holds the step, else 0
--include records
local step = load_step(args.run, args.step)
if not step or step.fence ~= args.fence or step.place ~= 'running' then return 0 end
if args.output then set_payload(step, 'output', keep(step.session, args.output)) end
return 1
