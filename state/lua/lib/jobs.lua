-- RQ's side of a step. A job is a disposable pointer: its id names the step, and when it was made.
local PARKED = NAMESPACE .. '.parked'

local function rq_queue(queue, lane)
  return NAMESPACE .. '.' .. queue .. (lane and '.' .. lane or '')
end

-- The paused queues are one text, each name between commas.
local function is_paused(queue)
  return meta[3] and string.find(meta[3], ',' .. queue .. ',', 1, true) ~= nil
end

local cached_date
-- RQ wants ISO dates, and the server's Lua has no calendar. Years are counted from 1 March here.
local function iso_now()
  if cached_date then return cached_date end
  local floor, second = math.floor, clock[1] % 86400
  local days = floor(clock[1] / 86400) + 719468
  local year = floor((days + 1.75) / 365.2425)
  local function days_before(y) return 365 * y + floor(y / 4) - floor(y / 100) + floor(y / 400) end
  if days_before(year) > days then year = year - 1 end
  local day = days - days_before(year)
  local month = floor((5 * day + 2) / 153)
  day = day - floor((153 * month + 2) / 5) + 1
  if month >= 10 then year, month = year + 1, month - 12 end
  cached_date = string.format('%04d-%02d-%02dT%02d:%02d:%02d.%06dZ',
    year, month + 3, day, floor(second / 3600), floor(second / 60) % 60, second % 60, clock[2])
  return cached_date
end

local made
local function new_job(step, origin, status)
  made = made or string.format('%s%06d', clock[1], clock[2])
  step.job = step.run .. '-' .. string.gsub(step.id, '%.', '_') .. '-' .. made
  step.origin = origin
  -- A step has a deadline of its own, and a stock worker should keep nothing of a job that it ran.
  redis.call('HSET', key.job .. step.job, 'data', JOB_DATA, 'origin', origin, 'status', status,
    'timeout', '-1', 'result_ttl', '0', 'description', step.handler,
    'created_at', iso_now(), 'enqueued_at', iso_now())
end

-- A stock worker deletes the job that it ran, and reports an error if that is gone.
local function drop_job(job, with_stock_worker)
  if with_stock_worker or job == args.job then return redis.call('EXPIRE', key.job .. job, 3600) end
  redis.call('DEL', key.job .. job)
end

-- The run, the step and the time of making. Nothing, if the job is not ours.
local function parse_job(job)
  local run_id, step_id, made_at = string.match(job, '^(run_%x+)%-([%w_]+)%-(%d+)$')
  if run_id then return run_id, (string.gsub(step_id, '_', '.')), made_at end
end

