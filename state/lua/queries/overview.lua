#!lua flags=no-writes
-- Counts for the whole namespace. It scans no keys.
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local jobs = require('lib.steps.jobs')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local positions = require('lib.core.positions')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

-- A message that a relay has taken is due again this soon.
local UNDER_WAY = 2000

local function waiting(index)
  return replies.Waiting({ steps = redis.call('ZCARD', index), since = positions.score(index, 0) })
end

-- Schedules, deadlines, the backlog and sessions that are wanted from the archive need a worker too.
local function duties_by_queue()
  local duties = {}
  local function count(queue) duties[queue or 'default'] = (duties[queue or 'default'] or 0) + 1 end
  local function count_run(id) count(runs.peek(id) and meta.setting(keys.routes(), runs.peek(id).handler)) end
  for _, tick in ipairs(redis.call('ZRANGEBYSCORE', keys.ticks(), '-inf', clock.timers, 'LIMIT', 0, 1000)) do
    count(meta.setting(keys.routes(), string.match(tick, '^%S+')))
  end
  local due = redis.call('ZRANGEBYSCORE', keys.schedules_due(), '-inf', clock.timers, 'LIMIT', 0, 500)
  for _, json in ipairs(due[1] and redis.call('HMGET', keys.schedule('states'), unpack(due)) or {}) do
    local state = journal.decode(json) or {}
    count(type(state.queue) == 'string' and state.queue or meta.setting(keys.routes(), tostring(state.handler)))
  end
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', keys.deadlines(), '-inf', clock.timers, 'LIMIT', 0, 100)) do
    count_run(id)
  end
  for _, id in ipairs(redis.call('ZRANGE', keys.backlog(), 0, 99)) do
    count_run(id)
  end
  for _, session in ipairs(redis.call('ZRANGE', keys.wanted(), 0, 99)) do
    count((steps.at(redis.call('SRANDMEMBER', keys.wanted_by(session)) or '-:-') or {}).queue)
  end
  return duties
end

local function describe_queue(name, duties)
  local origin = jobs.origin(name)
  local scheduled, made =
    keys.scheduled(origin), select(3, jobs.parse(redis.call('LINDEX', keys.queue(origin), 0) or ''))
  local first_timer = positions.score(scheduled, 0)
  local lined, limited = unpack(redis.call('HMGET', keys.held_back(), 'lined:' .. name, 'limited:' .. name))
  return replies.Lane({
    name = name,
    queued = redis.call('LLEN', keys.queue(origin)) + (lined or 0),
    limited = limited,
    delayed = redis.call('ZCARD', scheduled),
    running = redis.call('ZCOUNT', keys.started(origin), '+inf', '+inf'),
    due = redis.call('ZCOUNT', scheduled, '-inf', string.format('%.3f', clock.timers / 1000)) + (duties[name] or 0),
    head_since = made and math.floor(made / 1000),
    timer_lag = first_timer and math.max(math.floor(clock.timers - first_timer * 1000), 0) or 0,
    paused = meta.is_paused(name),
  })
end

local function describe_process(holder, lease_ends)
  local worker, queues, lease, started, awaited =
    unpack(redis.call('HMGET', keys.holder(holder), 'worker', 'queues', 'lease', 'started', 'awaited'))
  local process = { holder = holder, worker = worker, queues = queues, lease = lease, started = started or clock.now }
  process.lease_ends, process.running = tonumber(lease_ends), redis.call('ZCARD', keys.held(holder))
  process.awaited = awaited or '[]'
  return replies.Process(process)
end

---@param args queries.overview
---@return StoredFleet
return function(args)
  local prefix, duties, lanes, processes = keys.queue(jobs.origin('')), duties_by_queue(), {}, {}
  for _, queue in ipairs(redis.call('SMEMBERS', keys.queues())) do
    if string.sub(queue, 1, #prefix) == prefix and queue ~= keys.queue(jobs.PARKED) then
      lanes[#lanes + 1] = describe_queue(string.sub(queue, #prefix + 1), duties)
      duties[string.sub(queue, #prefix + 1)] = nil
    end
  end
  -- A schedule may be the first to use its queue.
  for name in pairs(duties) do
    lanes[#lanes + 1] = describe_queue(name, duties)
  end
  local scored = redis.call('ZRANGE', keys.holders(), 0, -1, 'WITHSCORES')
  for i = 1, #scored, 2 do
    processes[#processes + 1] = describe_process(scored[i], scored[i + 1])
  end
  local done, failed, cancelled =
    unpack(redis.call('HMGET', keys.meta(), 'ended:done', 'ended:failed', 'ended:cancelled'))
  -- A server may refuse INFO.
  local memory = args.memory and redis.pcall('INFO', 'memory')
  return replies.StoredFleet({
    time = clock.now,
    pending = redis.call('ZCARD', keys.active()),
    waiting = {
      'parked',
      waiting(keys.parked()),
      'uncertain',
      waiting(keys.uncertain()),
      'approval',
      waiting(keys.approvals()),
      'question',
      waiting(keys.questions()),
    },
    ended = { 'done', done, 'failed', failed, 'cancelled', cancelled },
    lanes = lanes,
    processes = processes,
    memory = type(memory) == 'string' and memory or '',
    messages = call.partitions > 1 and redis.call('ZCOUNT', keys.outbox(), '-inf', clock.now + UNDER_WAY) or 0,
    is_moving = meta.write_keys == 'moving',
  })
end
