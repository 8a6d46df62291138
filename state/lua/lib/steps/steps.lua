-- The records of a run's unfinished steps. Their payloads are fields of the run's hash. A ref is 'RUN:STEP'.
local budget = require('lib.core.budget')
local clock = require('lib.core.clock')
local cursors = require('lib.core.cursors')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')

local steps = {}

local PAGE, FEW_MEMOS = 100, 20

---@return Step
local function decode(run_id, id, json)
  local step = journal.decode(json)
  if step and step.id == id and step.place and step.queue and step.handler then return step end
  -- No worker knows this handler, so the step can be parked and discarded, but never run.
  step = { run = run_id, id = id, handler = 'unreadable:step', queue = 'default', attempt = 0, place = 'unreadable' }
  step.since = clock.now
  return step
end

---@param run Run
---@return Step
function steps.new(run, id, handler, queue)
  local step = { run = run.id, session = run.session, root = run.root, id = id, handler = handler, queue = queue }
  step.attempt, step.tenant = 0, run.tenant or run.owner
  if run.priority then step.priority = run.priority end
  return step
end

---@return Step?
function steps.load(run_id, id)
  local json = redis.call('HGET', keys.steps(run_id), id)
  return json and decode(run_id, id, json) or nil
end

---@param step { run: string, id: string }
function steps.ref(step) return step.run .. ':' .. step.id end

function steps.split(ref) return string.match(ref, '^([^:]+):(.+)$') end

function steps.at(ref) return steps.load(steps.split(ref)) end

-- The step, if it is still running under this fence.
---@param attempt { run: string, step: string, fence: string }
function steps.held_by(attempt)
  local step = steps.load(attempt.run, attempt.step)
  return step and step.fence == attempt.fence and step.place == 'running' and step or nil
end

-- A run's steps for lib/core/scans, or only those inside `outer`.
---@param run Run
---@param outer Step?
---@return fun(cursor: string): string, Step[]
function steps.pages(run, outer)
  local pattern = outer and outer.id .. '.*' or '*'
  return function(cursor)
    local found = {}
    local following, fields = cursors.scan('HSCAN', keys.steps(run.id), cursor, 'MATCH', pattern, 'COUNT', PAGE)
    -- Among many steps, a tool's few are found sooner through its memos.
    local hash = outer and cursor == '0' and following ~= '0' and keys.inner(steps.ref(outer))
    if hash and redis.call('HLEN', hash) <= FEW_MEMOS then
      following, fields = '0', {}
      for _, id in ipairs(redis.call('HKEYS', hash)) do
        found[#found + 1] = steps.load(run.id, id)
      end
    end
    for i = 1, #fields, 2 do
      found[#found + 1] = decode(run.id, fields[i], fields[i + 1])
    end
    budget.spend(#found + (following == '0' and 0 or 3))
    return following, found
  end
end

-- All of a run's steps, or nothing if they are more than a page.
---@param run Run
function steps.if_few(run)
  local cursor, found = steps.pages(run)('0')
  return cursor == '0' and found or nil
end

---@param step Step
function steps.save(step)
  local json = cjson.encode(step)
  redis.call('HSET', keys.steps(step.run), step.id, json)
  return json
end

---@param step { run: string, id: string }
function steps.payload(step, name) return redis.call('HGET', keys.run(step.run), step.id .. ':' .. name) or nil end

---@param step Step
function steps.set_payload(step, name, payload)
  if not payload then return redis.call('HDEL', keys.run(step.run), step.id .. ':' .. name) end
  redis.call('HSET', keys.run(step.run), step.id .. ':' .. name, payload)
end

---@param step Step
---@param is_first_try boolean? It is a nested step that nothing has happened to, so it can have only two payloads.
function steps.delete(step, is_first_try)
  local hash, id = keys.run(step.run), step.id .. ':'
  redis.call('HDEL', keys.steps(step.run), step.id)
  if is_first_try then return redis.call('HDEL', hash, id .. 'input', id .. 'output') end
  redis.call(
    'HDEL',
    hash,
    id .. 'input',
    id .. 'error',
    id .. 'output',
    id .. 'given',
    id .. 'check',
    id .. 'waits',
    id .. 'original'
  )
  if step.inner then redis.call('UNLINK', keys.inner(steps.ref(step))) end
end

-- For a requeue or a retry. The lane stays: a step that killed its process does not get new neighbours to kill.
---@param step Step
function steps.forgive(step)
  step.failures, step.checks, step.deaths, step.host_losses, step.unknown_since = nil, nil, nil, nil, nil
  step.awaits = nil
  step.unusable = nil
end

return steps
