-- Inputs from producers and schedules.
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local sessions = require('lib.sessions.sessions')
local turns = require('lib.runs.turns')
local values = require('lib.sessions.values')

local submissions = {}

-- The reply if a run already stands for the input, or if the session is another principal's.
---@param input SubmissionFields
function submissions.earlier(input)
  local id = input.key and redis.call('GET', keys.key(input.key)) or input.run
  local run = runs.peek(id)
  local fingerprint = run and run.fingerprint or select(2, residence.archived_run(id))
  if fingerprint then return replies.Accepted({ run = id, fingerprint = fingerprint }) end
  residence.need_known_format(input.session)
  if input.owner and (redis.call('HGET', keys.about(input.session), 'owner') or input.owner) ~= input.owner then
    return replies.Accepted({ refusal = 'foreign' })
  end
end

-- Returns when the run is due, if that is later.
---@param input SubmissionFields
---@param starter Run?
function submissions.accept(input, starter)
  local session, due = input.session, input.at or (input.delay and clock.timers + input.delay)
  if due and due <= clock.timers then due = nil end
  -- A session belongs to its first principal, and its runs are a chain from the latest back.
  local owner, latest = unpack(redis.call('HMGET', keys.about(session), 'owner', 'latest'))
  ---@type Run
  local run = {
    id = input.run,
    session = session,
    handler = input.handler,
    fingerprint = input.fingerprint,
    key = input.key,
    owner = owner or input.owner,
    tenant = input.tenant,
    batch = input.batch,
    budget = input.budget,
    budgeted = input.budget and true,
    deadline = input.deadline_at or (input.deadline_in and clock.timers + input.deadline_in),
    previous = latest ~= '' and latest or nil,
  }
  if starter or input.labels or input.priority or input.debounce then
    run.starter, run.labels, run.priority = starter and starter.id, input.labels, input.priority
    run.debounce, run.quiet = input.debounce, input.debounce and clock.timers + input.debounce
  end
  redis.call('HSET', keys.about(session), 'latest', run.id, 'used:' .. run.handler, '1')
  if input.owner and not owner then redis.call('HSET', keys.about(session), 'owner', input.owner) end
  if input.part_of then sessions.derive(session, run.handler, input.part_of) end
  local prompt, context = values.keep(session, input.input), values.keep(session, input.context)
  local first = { input = prompt, context = context, step_input = input.step_input, queue = input.queue, due = due }
  if input.kept then first.kept = values.keep(session, input.kept) end
  turns.accept(run, first)
  meta.stamp()
  return due
end

return submissions
