#!lua
-- Accept an input: journal it, and queue, delay or line up its first step. A full Redis refuses it whole.
-- In:  run, session, handler, fingerprint, context, input; optional key, queue, delay or at, step_input
-- Out: the id and the fingerprint of the run that stands for the input. It is an earlier run if the key, or
--      this very call, was seen before.
--include runs
local earlier = load_run(args.key and redis.call('GET', key.key .. args.key) or args.run)
if earlier then return {earlier.id, earlier.fingerprint} end

local due = args.at or (args.delay and timer_now + args.delay)
if due and due <= timer_now then due = nil end
local queue = args.queue or redis.call('HGET', key.routes, args.handler)
local run = {id = args.run, session = args.session, handler = args.handler, fingerprint = args.fingerprint,
  accepted = now}

local input = keep(run.session, args.input)
run.first = record(run, {type = 'input', handler = run.handler, due = due}, input)
stamp_format()
if args.key then redis.call('SET', key.key .. args.key, run.id) end
redis.call('ZADD', key.active, now, run.id)

local step = new_step(run, {id = '1', handler = run.handler, queue = queue or 'default'})
step.unrouted = not queue or nil
if args.step_input then set_payload(step, 'input', input) end
if due then
  delay(step, due)
elseif join_session(run, {step}) then
  enqueue(step)
end
redis.call('HSET', key.run .. run.id, 'state', cjson.encode(run), 'context', keep(run.session, args.context))
return {run.id, run.fingerprint}
