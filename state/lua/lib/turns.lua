-- A run's start, and its turn in its session.
--include places

-- What to do with a step that may run now. A commit replaces it, to claim a successor in the same call.
local ready = enqueue
table.insert(between_calls, function() ready = enqueue end)

local function new_step(run, id, handler, queue)
  return {run = run.id, session = run.session, root = run.root, id = id, handler = handler, queue = queue,
    attempt = 0, tenant = run.tenant or run.owner}
end

-- Make the run its session's active one, or put it and its steps in line. The caller saves the run.
local function join_session(run, steps)
  if redis.call('SET', key.session .. run.session, run.id, 'NX') then
    run.turn = 'active'
    return true
  end
  run.turn = 'inbox'
  redis.call('RPUSH', key.inbox .. run.session, run.id)
  for _, step in ipairs(steps) do set_aside(step, 'inbox') end
  return false
end

local function pass_session_on(session)
  while true do
    local id = redis.call('LPOP', key.inbox .. session)
    if not id then return redis.call('DEL', key.session .. session) end
    local run = load_run(id)
    if run and run.turn == 'inbox' then
      run.turn = 'active'
      save_run(run)
      redis.call('SET', key.session .. session, id)
      for _, step in ipairs(load_steps(run)) do
        if step.place == 'inbox' then ready(step, run) end
      end
      return
    end
  end
end

-- The lists that a run is in for as long as it is stored.
local function indexes_of(run)
  local indexes = {key.runs, key.runs_by .. 'name:' .. string.match(run.handler, '[^:/]*$')}
  if run.owner then indexes[#indexes + 1] = key.runs_by .. 'owner:' .. run.owner end
  if run.batch then indexes[#indexes + 1] = key.batch .. run.batch end
  return indexes
end

-- A notice's session, or a check's, holds data of another. They are exported and erased together.
local function derive(session, handler, source)
  redis.call('HSET', key.about .. session, 'part_of', source, 'used:' .. handler, '1')
  redis.call('SADD', key.derived .. source, session)
end

local function list_as_unfinished(run)
  redis.call('ZADD', key.active, run.accepted == now and now_text or run.accepted, run.id)
  if run.deadline and not run.parent then redis.call('ZADD', key.deadlines, run.deadline, run.id) end
end

-- Journal a new run, and queue, delay or line up its first step. `start` has the payloads input and context,
-- step_input (whether that step takes the input), and optional queue, due and notice.
local function accept(run, start)
  run.accepted = now
  run.first = record(run, {type = 'input', handler = run.handler, due = start.due, parent = run.parent}, start.input)
  list_as_unfinished(run)
  for _, index in ipairs(indexes_of(run)) do redis.call('ZADD', index, now_text, run.id) end
  local queue = start.queue or setting(key.routes, run.handler)
  local step = new_step(run, '1', run.handler, queue or 'default')
  step.unrouted, step.notice = not queue or nil, start.notice
  if start.due then
    delay(step, start.due)
  elseif join_session(run, {step}) then
    enqueue(step)
  end
  local input = start.step_input and start.input and {'1:input', start.input} or {}
  redis.call('HSET', key.run .. run.id, 'state', cjson.encode(run), 'context', start.context, unpack(input))
  return step
end
