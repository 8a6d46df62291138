-- The records of a run and of its unfinished steps. Their payloads are fields of the run's hash.
--include journal
-- One table for each run, so that no part of a script can save a stale copy.
local loaded_runs = {}
table.insert(between_calls, function() loaded_runs = {} end)

-- Nothing, if the run is archived.
local function peek_run(id)
  if not loaded_runs[id] then
    local state = redis.call('HGET', key.run .. id, 'state')
    loaded_runs[id] = state and decode_record(state) or nil
  end
  return loaded_runs[id]
end

local function load_run(id)
  local run = peek_run(id)
  local archived_in = not run and archived_run(id)
  if archived_in then need(archived_in) end
  return run
end

-- For a change that a client asks for.
local function load_own_run(id)
  local run = load_run(id)
  if run then need_known_format(run.session) end
  return run
end

-- An input that joined another run is answered by that run.
local function load_answering_run(id)
  local run = load_own_run(id)
  return run and run.joined and load_run(run.joined) or run
end

local function save_run(run)
  redis.call('HSET', key.run .. run.id, 'state', cjson.encode(run))
end

local function decode_step(run_id, id, state)
  local step = decode_record(state)
  if step and step.id == id and step.place and step.queue and step.handler then return step end
  -- No worker knows this handler, so the step can be parked and discarded, but never run.
  return {run = run_id, id = id, handler = 'unreadable:step', queue = 'default', attempt = 0,
    place = 'unreadable', since = now}
end

local function load_step(run_id, id)
  local state = redis.call('HGET', key.steps .. run_id, id)
  return state and decode_step(run_id, id, state) or nil
end

local function load_steps(run)
  local steps, fields = {}, redis.call('HGETALL', key.steps .. run.id)
  for i = 1, #fields, 2 do steps[#steps + 1] = decode_step(run.id, fields[i], fields[i + 1]) end
  return steps
end

local function save_step(step)
  local state = cjson.encode(step)
  redis.call('HSET', key.steps .. step.run, step.id, state)
  return state
end

local function step_ref(step)
  return step.run .. ':' .. step.id
end

local function split_ref(ref)
  return string.match(ref, '^([^:]+):(.+)$')
end

local function get_payload(step, name)
  return redis.call('HGET', key.run .. step.run, step.id .. ':' .. name) or nil
end

local function set_payload(step, name, payload)
  if payload then
    redis.call('HSET', key.run .. step.run, step.id .. ':' .. name, payload)
  else
    redis.call('HDEL', key.run .. step.run, step.id .. ':' .. name)
  end
end

local function delete_step(step)
  redis.call('HDEL', key.steps .. step.run, step.id)
  local id = step.id
  redis.call('HDEL', key.run .. step.run, id .. ':input', id .. ':error', id .. ':output', id .. ':given',
    id .. ':check', id .. ':waits', id .. ':original')
  if step.inner then redis.call('DEL', key.inner .. step_ref(step)) end
end

