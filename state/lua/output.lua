#!lua flags=allow-oom
-- Ask whether an attempt still holds its step, and if so store the end of its output, or more of its live deltas.
-- In:  run, step, fence; optional output, and deltas with their offset (how many batches came before)
-- Out: 1 if it holds the step, else 0
--include records
local step = load_step(args.run, args.step)
if not step or step.fence ~= args.fence or step.place ~= 'running' then return 0 end
if args.output then set_payload(step, 'output', keep(step.session, args.output)) end
local deltas = key.deltas .. step_ref(step)
if args.deltas and redis.call('LLEN', deltas) == args.offset then
  redis.call('RPUSH', deltas, ARGV[args.deltas])
  if not step.streams then
    step.streams = true
    save_step(step)
    redis.call('HSET', key.streaming .. step.session, step_ref(step), step.intent)
  end
  announce(key.live .. step.session)
end
return 1
