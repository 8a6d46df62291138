-- An input that steers waits in line like any other. If the active run starts another round first, it joins that run.
-- So does a debounced input, and the first of a burst waits for the rest before it starts.
local budget = require('lib.core.budget')
local clock = require('lib.core.clock')
local ending = require('lib.runs.ending')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local mailboxes = require('lib.runs.mailboxes')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

local steering = {}

-- The list is a part of the active run's record. An input past it waits for a turn of its own.
local MOST_WAITING, MOST_PER_ROUND, MOST_GUESTS = 1000, 100, 20
-- In lengths of its debounce: how long the first of a burst waits at most.
local LONGEST_BURST = 5

---@param run Run
function steering.offer(run)
  local host = runs.load(redis.call('GET', keys.session(run.session)) or '')
  if not host or host.id == run.id or host.handler ~= run.handler or host.owner ~= run.owner then return end
  host.steered = host.steered or {}
  if #host.steered < MOST_WAITING then table.insert(host.steered, run.id) end
  runs.save(host)
end

-- Before a debounced run starts. Returns when to look again, or else lists the rest of its burst to join it.
---@param host Run
function steering.gather(host)
  local burst, listed, quiet = {}, {}, host.quiet
  for _, id in ipairs(redis.call('LRANGE', keys.inbox(host.session), 0, MOST_PER_ROUND - 1)) do
    local run = runs.load(id)
    -- A run that an operator has retried is in line too, and has begun.
    if not (run and run.debounce) or run.last_token or run.paused then break end
    if run.handler ~= host.handler or run.owner ~= host.owner then break end
    burst[#burst + 1], listed[id], quiet = id, true, math.max(quiet, run.quiet)
    budget.spend(1)
  end
  local due = math.min(quiet, host.quiet + (LONGEST_BURST - 1) * host.debounce)
  if due > clock.timers and #burst < MOST_PER_ROUND then return due end
  if not burst[1] then return end
  for _, id in ipairs(host.steered or {}) do
    if not listed[id] then burst[#burst + 1] = id end
  end
  host.steered = burst
  runs.save(host)
end

-- The signals that were sent to an input stay in its mailbox, which its host's waits then search too. Returns whether
-- the host has room for them.
---@param host Run
---@param run Run
local function take_in_signals(host, run)
  if redis.call('EXISTS', keys.signals(run.id)) == 0 then return true end
  local guests, total = { run.id }, mailboxes.count(host.id) + mailboxes.count(run.id)
  for _, id in ipairs(host.guests or {}) do
    local count = mailboxes.count(id)
    guests[#guests + 1], total = count > 0 and id or nil, total + count
  end
  budget.spend(2 * #guests)
  if #guests > MOST_GUESTS or total > mailboxes.MOST_KEPT then return false end
  host.guests = guests
  return true
end

---@param host Run
function steering.absorb(host)
  local waiting = host.steered or {}
  for i = 1, math.min(#waiting, MOST_PER_ROUND) do
    local run = runs.load(waiting[i])
    local step = run and run.turn == 'inbox' and not run.paused and steps.load(run.id, '1')
    if run and step and step.attempt == 0 and take_in_signals(host, run) then
      run.joined, run.last =
        host.id, journal.record(run, { type = 'joined', into = host.id }, journal.data(run.session, run.first))
      steps.delete(step)
      ending.finish(run, 'done')
      budget.spend(8)
    end
  end
  host.steered = #waiting > MOST_PER_ROUND and { unpack(waiting, MOST_PER_ROUND + 1) } or nil
  runs.save(host)
end

return steering
