#!lua flags=no-writes
-- The steps that have failed and are tried again, or that no worker can run. They have no index, which would cost every
-- step, so this looks at both ends of each queue, of its timers and of its running steps.
local budget = require('lib.core.budget')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

local FEWEST = 8

---@param step Step
local function kind_of(step)
  if step.unknown_since or step.needs and step.place == 'delayed' then return 'unknown' end
  if step.wait or step.cause == 'elsewhere' then return nil end
  local backs_off = step.due and (step.cause or step.mode == 'reconcile')
  if backs_off or step.failures or step.deaths or step.host_losses then return 'failing' end
end

-- A step inside a tool has no job, and its tool waits for it.
---@param step Step
---@return Step?
local function set_back(step)
  if kind_of(step) then return step end
  local run = step.inner and runs.peek(step.run)
  for _, inner in ipairs(run and steps.if_few(run) or {}) do
    budget.spend(1)
    if inner.parent == step.id and (inner.place == 'nested' or inner.place == 'running') and kind_of(inner) then
      return inner
    end
  end
end

-- Those that hold jobs, as the command that reads each, its key and its size.
local function places()
  local found, prefix = {}, keys.queue(jobs.origin(''))
  local function add(read, count, key)
    local size = redis.call(count, key)
    if size > 0 then found[#found + 1] = { read, key, size } end
  end
  for _, queue in ipairs(redis.call('SMEMBERS', keys.queues())) do
    if string.sub(queue, 1, #prefix) == prefix and queue ~= keys.queue(jobs.PARKED) then
      local origin = jobs.origin(string.sub(queue, #prefix + 1))
      add('ZRANGE', 'ZCARD', keys.scheduled(origin))
      add('ZRANGE', 'ZCARD', keys.started(origin))
      add('LRANGE', 'LLEN', queue)
    end
  end
  return found
end

---@param args surveys.setbacks
---@return StoredSetbacks
return function(args)
  local found, unseen, left, all = {}, 0, args.most, places()
  -- What a small one leaves of its share goes to the larger ones.
  table.sort(all, function(a, b) return a[3] < b[3] end)
  for number, place in ipairs(all) do
    local read, key, size = unpack(place)
    local share = math.min(size, math.max(math.floor(left / (#all - number + 1)), FEWEST))
    local last = math.floor(share / 4)
    left, unseen = left - share, unseen + size
    for _, ends in ipairs({ { 0, share - last - 1 }, { size - last, size } }) do
      for _, job in ipairs(redis.call(read, key, unpack(ends))) do
        if budget.is_spent() then break end
        budget.spend(0.5)
        unseen = unseen - 1
        local step = jobs.step_of(string.match(job, '^[^:]*'))
        step = step and set_back(step)
        if step then
          found[#found + 1] = replies.Setback({ kind = kind_of(step), handler = step.handler, step = steps.ref(step) })
        end
      end
    end
  end
  return replies.StoredSetbacks({ found = found, unseen = unseen })
end
