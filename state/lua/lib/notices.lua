-- Start the task that the app has named for an event, in the same transition as the event itself.
--include turns

-- `about` has event, and optional id, step, and the payloads subject and reason.
local function notify(run, about)
  local stored = redis.call('HGET', key.subscriptions, run.handler)
  if not stored and about.step and about.step.cause == 'unknown' then
    stored = redis.call('HGET', key.subscriptions, '*')
  end
  local handler = stored and cjson.decode(stored)[about.event]
  if not handler then return end
  -- Scripts have no randomness. The clock keeps ids apart even if a restore sets the counter back.
  local serial = string.format('%012x%08x', now, redis.call('HINCRBY', key.meta, 'notices', 1) % 2 ^ 31)
  local step = about.step or {}
  -- As long as any other session's id.
  local session = serial .. string.sub(run.session, 1, 12)
  derive(session, handler, run.session)
  local first = accept({id = 'run_' .. serial, session = session, handler = handler, owner = run.owner}, {
    input = copy(run.session, session, about.subject), step_input = true,
    context = copy(run.session, session, redis.call('HGET', key.run .. run.id, 'context')),
    notice = {event = about.event, id = about.id, run = run.id, handler = run.handler, status = run.status,
      step_handler = step.handler, queue = step.queue, cause = step.cause or run.cause, detail = step.detail or run.detail}})
  set_payload(first, 'given', copy(run.session, session, about.reason))
end
