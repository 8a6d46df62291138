-- Limits on a cluster, as a step's own partition sees them. The first partition has all gates, and lends a step its
-- way through them: see lib/partitions/lender. A loan's id is one of `step.slots` from when it is asked for, so it goes
-- back however the step leaves its place.
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local holders = require('lib.steps.holders')
local lines = require('lib.steps.lines')
local meta = require('lib.core.meta')
local outbox = require('lib.partitions.outbox')
local places = require('lib.steps.places')
local steps = require('lib.steps.steps')

local loans = {}

local RECHECK, ASK_AGAIN = 5000, 1000
-- With a handler, it names the line of the steps that have their loan. No gate holds them back.
local LENT = 'lent:'

-- As JSON that is the same for the same gates. Returns nothing if none of them limits anything.
---@param found Gate[]
local function terms_of(found)
  local terms = {}
  for _, gate in ipairs(found) do
    local limit = gate.limit
    if limit.concurrency or limit.rate or limit.cooling then
      local most = { limit.concurrency or false, limit.rate or false, limit.per or false, limit.cooling or false }
      terms[#terms + 1] = { gate.id, limit.what, unpack(most) }
    end
  end
  return terms[1] and cjson.encode(terms)
end

local function has(found, kind)
  for _, gate in ipairs(found) do
    if gate.limit[kind] then return true end
  end
end

---@param step Step
local function ask(step, id, terms, manner)
  outbox.send(outbox.FIRST, 'borrow', id, steps.ref(step), step.tenant or false, terms, manner)
end

---@param step Step
local function new_loan(step)
  step.slots = step.slots or {}
  table.insert(step.slots, call.partition .. '-' .. clock.next_stamp())
  return step.slots[#step.slots]
end

---@param step Step
local function place_of(step, id)
  for place, each in ipairs(step.slots or {}) do
    if each == id then return place end
  end
end

-- Have the step wait for a loan, in a line with the others that need the same gates. The caller saves it.
---@param step Step
---@param found Gate[]
function loans.wait_for(step, found)
  local terms = assert(terms_of(found))
  places.move_in_turn(step, 'waiting')
  lines.join(step, redis.sha1hex(terms), clock.timers + RECHECK, true)
  step.wait, step.limit, step.asked = 'limit', found[1].limit.what, new_loan(step)
  step.unconfirmed = has(found, 'rate') and step.asked or nil
  ask(step, step.asked, terms, 'waits')
end

-- For the first in such a line, now and then. A deploy may have changed its gates, or a failover lost its request.
-- Returns when to look again, or nothing if it must ask for other gates.
---@param step Step
---@param found Gate[]
function loans.recheck(step, found)
  local terms = terms_of(found)
  if not terms or redis.sha1hex(terms) ~= step.gate then return end
  ask(step, step.asked, terms, 'waits')
  return clock.timers + RECHECK
end

-- The step starts, so its loan's rates count from now.
---@param step Step
function loans.confirm(step)
  outbox.send(outbox.FIRST, 'started', step.unconfirmed)
  step.unconfirmed = nil
end

-- For a running step, which cannot wait in line. Its call is sent again until the answer is here.
---@param step Step
---@param found Gate[]
function loans.try(step, found, has_waited)
  local terms = terms_of(found)
  if not terms then return true end
  local tries, digest = step.tries or {}, redis.sha1hex(terms)
  local try = tries[digest] or { id = new_loan(step), asked = 0 }
  if try.granted == nil then
    if try.asked + ASK_AGAIN < clock.now then
      try.asked, tries[digest], step.tries = clock.now, try, tries
      ask(step, try.id, terms, has_waited and 'passes' or 'tries')
      steps.save(step)
    end
    call.later()
  end
  tries[digest] = nil
  step.tries = next(tries) and tries or nil
  if try.granted and has(found, 'concurrency') then
    outbox.send(outbox.FIRST, 'started', try.id)
  else
    table.remove(step.slots, place_of(step, try.id))
    outbox.send(outbox.FIRST, 'repay', try.id)
  end
  steps.save(step)
  return try.granted
end

-- The lender repeats this for as long as the loan is out.
function loans.on_answer(id, ref, granted)
  local step = steps.at(ref)
  if not (step and place_of(step, id)) then return granted and outbox.send(outbox.FIRST, 'repay', id) end
  for _, try in pairs(step.tries or {}) do
    if try.id == id then
      try.granted = try.granted or granted
      return steps.save(step)
    end
  end
  if step.place == 'running' then return outbox.send(outbox.FIRST, 'started', id) end
  -- No slot is kept for a step that cannot start.
  if meta.is_paused(step.queue) or holders.serving(step.queue, step.handler) == 0 then
    places.leave(step)
    places.enqueue(step)
  elseif step.asked == id then
    local what = step.limit
    lines.leave(step)
    lines.join(step, LENT .. step.handler, clock.timers)
    step.limit, step.asked, step.model = what, nil, nil
    steps.save(step)
  end
end

function loans.on_held(id, ref, what)
  local step = steps.at(ref)
  if not step or step.asked ~= id then return end
  step.limit = what
  steps.save(step)
end

return loans
