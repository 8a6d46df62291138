#!lua flags=no-writes
-- The steps that have failed and are tried again, or that no worker can run. They have no index, which would cost every
-- step, so this looks at both ends of each queue, of its timers and of its running steps.
local budget = require('lib.core.budget')
local clock = require('lib.core.clock')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

local FEWEST, ACTIONS_SEEN, ARCHIVE_PATIENCE = 8, 500, 5000

---@param step Step
local function kind_of(step)
  if step.unknown_since or step.needs and step.place == 'delayed' then return 'unknown' end
  if step.wait or step.cause == 'elsewhere' then return nil end
  local backs_off = step.due and (step.cause or step.mode == 'reconcile')
  if backs_off or step.failures or step.deaths or step.host_losses then return 'failing' end
end

-- A step inside a tool has no job, and its tool waits for it. Also returns how many of those were not looked at.
---@param step Step
---@return Step[], integer
local function set_back(step)
  if kind_of(step) then return { step }, 0 end
  local found, run = {}, step.inner and runs.peek(step.run)
  if not run then return found, 0 end
  local cursor, page = steps.pages(run, step)('0')
  for _, inner in ipairs(page) do
    if (inner.place == 'nested' or inner.place == 'running') and kind_of(inner) then found[#found + 1] = inner end
  end
  return found, cursor == '0' and 0 or redis.call('HLEN', keys.steps(run.id)) - #page - 1
end

-- The log is the only list of them.
local function paused_runs()
  local found, seen = {}, {}
  for _, member in ipairs(meta.pauses and redis.call('ZRANGE', keys.actions(), -ACTIONS_SEEN, -1) or {}) do
    local head = string.match(member, '^[^\n]*')
    local id = string.find(head, '"action":"pause"', 1, true) and string.match(head, '"run":"([^"]*)"')
    local run = id and not seen[id] and redis.call('ZSCORE', keys.active(), id) and runs.peek(id)
    if run and run.paused and not run.status then
      found[#found + 1], seen[id] = id, true
    end
  end
  return found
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
        if step then
          local own, others = set_back(step)
          unseen = unseen + others
          for _, each in ipairs(own) do
            found[#found + 1] =
              replies.Setback({ kind = kind_of(each), handler = each.handler, step = steps.ref(each) })
          end
        end
      end
    end
  end
  local unrestored = redis.call('ZCOUNT', keys.wanted(), '-inf', clock.now - ARCHIVE_PATIENCE)
  return replies.StoredSetbacks({ found = found, unseen = unseen, paused = paused_runs(), unrestored = unrestored })
end
