-- Accept the input in the arguments: run, session, handler, fingerprint, context, input, and optional queue,
-- key, owner, tenant, part_of, step_input, batch, budget, delay or at, and deadline_in or deadline_at.
--include turns
-- The id and the fingerprint of the run that already stands for the input.
local function earlier_submission()
  local id = args.key and redis.call('GET', key.key .. args.key) or args.run
  local run = peek_run(id)
  local fingerprint = run and run.fingerprint or select(2, archived_run(id))
  return fingerprint and {id, fingerprint}
end

local function accept_submission()
  local due = args.at or (args.delay and timer_now + args.delay)
  if due and due <= timer_now then due = nil end
  local run = {id = args.run, session = args.session, handler = args.handler, fingerprint = args.fingerprint,
    deadline = args.deadline_at or (args.deadline_in and timer_now + args.deadline_in),
    key = args.key, tenant = args.tenant, batch = args.batch, budget = args.budget, budgeted = args.budget and true}
  -- A session belongs to its first principal, and its runs are a chain from the latest back.
  local about = redis.call('HMGET', key.about .. run.session, 'owner', 'latest')
  run.owner, run.previous = about[1] or args.owner, about[2] ~= '' and about[2] or nil
  redis.call('HSET', key.about .. run.session, 'latest', run.id, 'used:' .. run.handler, '1')
  if args.owner and not about[1] then redis.call('HSET', key.about .. run.session, 'owner', args.owner) end
  if args.part_of then derive(run.session, run.handler, args.part_of) end
  accept(run, {input = keep(run.session, args.input), context = keep(run.session, args.context),
    step_input = args.step_input, queue = args.queue, due = due})
  stamp_format()
  return due
end
