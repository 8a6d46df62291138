-- Compensation. A run lists its finished effects that can be undone, and a child hands its list to its parent.
--include turns

local function remember_undo(step, entry)
  set_payload(step, 'undo_input', get_payload(step, 'input'))
  redis.call('RPUSH', key.undo .. step.run, cjson.encode({run = step.run, id = step.id, session = step.session,
    entry = entry, handler = step.undo, queue = step.queue, effect = step.effect}))
end

-- Start the step that undoes the latest effect. Returns whether there was one.
local function start_undo(run)
  local listed = redis.call('RPOP', key.undo .. run.id)
  if not listed then return false end
  local done = cjson.decode(listed)
  run.undone = (run.undone or 0) + 1
  save_run(run)
  local step = new_step(run, 'undo.' .. run.undone, done.handler, done.queue)
  step.undoes, step.effect, step.unrouted = step_ref(done), done.effect, true
  local _, result = read_entry(done.session, done.entry)
  set_payload(step, 'input', copy(done.session, run.session, get_payload(done, 'undo_input')))
  set_payload(step, 'given', copy(done.session, run.session, result))
  -- A repeat must not be given a result that is about to be taken back.
  if step.effect then redis.call('HSET', key.effect .. step.effect, 'owner', step_ref(step)) end
  if run.turn == 'inbox' then set_aside(step, 'inbox') else enqueue(step) end
  return true
end
