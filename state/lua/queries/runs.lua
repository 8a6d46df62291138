#!lua flags=no-writes
-- Describe as many of the runs as the budget allows, each with one page of its steps, as it is at one moment.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local clock = require('lib.core.clock')
local holders = require('lib.steps.holders')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local questions = require('lib.steps.questions')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local usage = require('lib.runs.usage')
local values = require('lib.sessions.values')

local DESCENDANTS_SHOWN = 20

---@param step Step
local function describe_step(step, session, with_input)
  local function payload(name) return values.whole(session, name and steps.payload(step, name)) end
  budget.spend(4)
  step.expired = step.wait == 'approval' and step.due and step.due <= clock.timers + 1
    or step.wait == 'question' and questions.has_expired(step)
    or nil
  step.paused, step.suspended = meta.is_listed_as_paused(step.queue) or nil, meta.is_suspended() or nil
  if step.awaits == '' then step.lacks = select(2, holders.awaited_server(step)) end
  return replies.StoredStep({
    record = cjson.encode(step),
    error = payload('error'),
    output = payload('output'),
    input = payload(with_input and (step.wait == 'approval' and 'given' or 'input')),
    more = payload(step.wait == 'inner' and 'waits' or 'check'),
    served = holders.serving(step.queue) > 0,
  })
end

---@param run Run
---@param args queries.runs
local function describe_steps(run, args)
  local cursor, found = '0', {}
  if args.only then
    for _, id in ipairs(args.only[run.id] or {}) do
      found[#found + 1] = steps.load(run.id, id)
    end
  else
    cursor, found = steps.pages(run)(args.cursor or '0')
  end
  local described = {}
  for i, step in ipairs(found) do
    described[i] = describe_step(step, run.session, args.inputs)
  end
  if run.status or args.only or args.cursor then return described, cursor end
  for _, ref in ipairs(redis.call('SRANDMEMBER', keys.attention(run.id), DESCENDANTS_SHOWN)) do
    local step = steps.at(ref)
    if step then described[#described + 1] = describe_step(step, assert(runs.load(step.run)).session, args.inputs) end
  end
  return described, cursor
end

---@param args queries.runs
local function describe(id, args)
  local fields =
    redis.pcall('HMGET', keys.run(id), 'state', 'context', 'error', 'progress:output', unpack(usage.COUNTERS))
  local json, context, problem, progress = unpack(fields)
  local own = json and journal.decode(json)
  if not own then return false end
  budget.spend(3)
  -- The run that an input joined answers for it.
  local run = own.joined and runs.load(own.joined) or own
  if run ~= own then
    problem, progress = unpack(redis.call('HMGET', keys.run(run.id), 'error', 'progress:output'))
  end
  local found, cursor = describe_steps(run, args)
  local entry = args.result and run.result and journal.entry(run.session, run.result) or {}
  return replies.StoredRun({
    record = json,
    host = run ~= own and cjson.encode(run) or nil,
    context = values.whole(own.session, context),
    error = values.whole(run.session, problem),
    counters = replies.StoredCounters(usage.named({ unpack(fields, 5) })),
    behind = run.turn == 'inbox' and redis.call('GET', keys.session(run.session)) or nil,
    steps = found,
    cursor = cursor,
    has_backlog = backlog.has(run),
    progress = progress,
    marker = entry.event,
    result = values.whole(run.session, entry.data),
  })
end

---@param args queries.runs
---@return StoredRun[]
return function(args)
  -- All that are needed are named at once, so that they are restored together.
  local archived, described = {}, {}
  for _, id in ipairs(meta.archive and args.runs or {}) do
    archived[#archived + 1] = redis.call('EXISTS', keys.run(id)) == 0 and residence.archived_run(id) or nil
  end
  if archived[1] then error('PERDURE_ARCHIVED ' .. table.concat(archived, ','), 0) end
  for i, id in ipairs(args.runs) do
    if budget.is_spent() then break end
    described[i] = describe(id, args)
  end
  return described
end
