#!lua flags=no-writes
-- Counts for the whole namespace. It scans no keys.
-- In:  optional memory
-- Out: {the time; unfinished runs; parked, uncertain and approval, each as {steps, since when}; runs ever ended as
--      {done, failed, cancelled}; queues; processes; the text of INFO memory}, where a queue or a lane is
--      {name, queued, limited, delayed, running, due, since when its head waits, lag of its timers, 1 if paused}
--      and a process is {holder, worker, queues, lease, when it started, when its lease ends, running steps}
--include records
--include jobs
local function waiting(index)
  return {redis.call('ZCARD', index), redis.call('ZRANGE', index, 0, 0, 'WITHSCORES')[2] or false}
end

-- Schedules, deadlines and sessions that are wanted from the archive need a worker too.
local duties = {}
for _, tick in ipairs(redis.call('ZRANGEBYSCORE', key.ticks, '-inf', timer_now)) do
  local queue = redis.call('HGET', key.routes, string.match(tick, '^%S+')) or 'default'
  duties[queue] = (duties[queue] or 0) + 1
end
for _, id in ipairs(redis.call('ZRANGEBYSCORE', key.deadlines, '-inf', timer_now, 'LIMIT', 0, 100)) do
  local run = load_run(id)
  local queue = run and redis.call('HGET', key.routes, run.handler) or 'default'
  duties[queue] = (duties[queue] or 0) + 1
end

for _, session in ipairs(redis.call('ZRANGE', key.wanted, 0, 99)) do
  local ref = redis.call('SRANDMEMBER', key.wanted_by .. session)
  local step = ref and load_step(split_ref(ref))
  local queue = step and step.queue or 'default'
  duties[queue] = (duties[queue] or 0) + 1
end

local function describe(name)
  local origin = rq_queue(name)
  local scheduled, until_now = key.scheduled .. origin, string.format('%.3f', timer_now / 1000)
  local _, _, made = parse_job(redis.call('LINDEX', key.queue .. origin, 0) or '')
  local first_timer = redis.call('ZRANGE', scheduled, 0, 0, 'WITHSCORES')[2]
  local held_back = redis.call('HMGET', key.held_back, 'lined:' .. name, 'limited:' .. name)
  return {name, redis.call('LLEN', key.queue .. origin) + (held_back[1] or 0), tonumber(held_back[2]) or 0,
    redis.call('ZCARD', scheduled),
    redis.call('ZCOUNT', key.started .. origin, '+inf', '+inf'),
    redis.call('ZCOUNT', scheduled, '-inf', until_now) + (duties[name] or 0), made and math.floor(made / 1000) or false,
    first_timer and math.max(math.floor(timer_now - first_timer * 1000), 0) or 0, is_paused(name) and 1 or 0}
end

local prefix, queues, processes = key.queue .. NAMESPACE .. '.', {}, {}
for _, queue in ipairs(redis.call('SMEMBERS', key.queues)) do
  if string.sub(queue, 1, #prefix) == prefix and queue ~= key.queue .. PARKED then
    queues[#queues + 1] = describe(string.sub(queue, #prefix + 1))
  end
end
local holders = redis.call('ZRANGE', key.holders, 0, -1, 'WITHSCORES')
for i = 1, #holders, 2 do
  local about = redis.call('HMGET', key.holder .. holders[i], 'worker', 'queues', 'lease', 'started')
  processes[#processes + 1] = {holders[i], about[1] or '', about[2] or '', about[3] or 0, about[4] or now, holders[i + 1],
    redis.call('ZCARD', key.held .. holders[i])}
end
-- A server may refuse INFO.
local memory = args.memory and redis.pcall('INFO', 'memory')
return {now, redis.call('ZCARD', key.active), waiting(key.parked), waiting(key.uncertain), waiting(key.approvals),
  redis.call('HMGET', key.meta, 'ended:done', 'ended:failed', 'ended:cancelled'), queues, processes,
  type(memory) == 'string' and memory or ''}
