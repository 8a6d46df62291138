-- The records of runs, and the lists that runs are in.
local call = require('lib.core.call')
local channels = require('lib.core.channels')
local clock = require('lib.core.clock')
local indexes = require('lib.core.indexes')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local residence = require('lib.sessions.residence')

local runs = {}

-- Returns nothing if the run is archived.
---@return Run?
function runs.peek(id)
  if not call.runs[id] then
    local json = redis.call('HGET', keys.run(id), 'state')
    call.runs[id] = json and journal.decode(json) or nil
  end
  return call.runs[id]
end

function runs.load(id)
  local run = runs.peek(id)
  local session = not run and residence.archived_run(id)
  if session then residence.need(session) end
  return run
end

-- For a change that a client asks for.
function runs.load_to_change(id)
  local run = runs.load(id)
  if run then residence.need_known_format(run.session) end
  return run
end

-- An input that joined another run is answered by that run.
function runs.load_answering(id)
  local run = runs.load_to_change(id)
  return run and run.joined and runs.load(run.joined) or run
end

---@param run Run
function runs.save(run) redis.call('HSET', keys.run(run.id), 'state', cjson.encode(run)) end

-- The run, and then its ancestors that are in Redis.
---@param run Run?
---@return Run[]
function runs.lineage(run)
  local found = {}
  while run do
    found[#found + 1], run = run, run.parent and runs.peek(run.parent)
  end
  return found
end

-- Whether a run that has stopped or ended can be retried, by itself or with its top run.
---@param run Run
function runs.may_resume(run) return (run.status or run.stop) == 'failed' and not run.undone end

-- The lists that a run is in for as long as it is stored.
---@param run Run
function runs.indexes(run)
  local found = { keys.runs(), keys.runs_by('name:' .. string.match(run.handler, '[^:/]*$')) }
  if run.owner then found[#found + 1] = keys.runs_by('owner:' .. run.owner) end
  if run.batch then found[#found + 1] = keys.batch(run.batch) end
  if run.tenant then found[#found + 1] = keys.runs_by('tenant:' .. run.tenant) end
  if run.parent or run.starter then found[#found + 1] = keys.runs_by('parent:' .. (run.parent or run.starter)) end
  for i = 1, run.labels and #run.labels or 0 do
    found[#found + 1] = keys.runs_by('label:' .. run.labels[i])
  end
  return found
end

---@param run Run
function runs.list_as_unfinished(run)
  indexes.add(keys.active(), run.accepted == clock.now and clock.now_text or run.accepted, run.id)
  if run.deadline and not run.parent then redis.call('ZADD', keys.deadlines(), run.deadline, run.id) end
  if run.priority then meta.note_use('priorities') end
  if run.paused then meta.note_use('pauses') end
end

---@param run Run
function runs.list_as_ended(run)
  if run.status ~= 'done' then redis.call('ZADD', keys.runs_by('status:' .. run.status), run.accepted, run.id) end
  if not run.batch then return end
  redis.call('HINCRBY', keys.batch_counts(run.batch), run.status, 1)
  redis.call('RPUSH', keys.batch_ended(run.batch), run.id)
  channels.announce(keys.changed(run.batch))
end

---@param run Run
---@param scope ScopeFields?
function runs.in_scope(run, scope)
  if not scope then return true end
  if scope.owner and run.owner ~= scope.owner then return false end
  return not scope.handlers or scope.handlers[(run.root and runs.load(run.root) or run).handler] == true
end

return runs
