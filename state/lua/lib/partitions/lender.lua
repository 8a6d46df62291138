-- The first partition of a cluster has the gates of all limits, and their lines. A loan takes one step of any partition
-- through all its gates at once.
--
-- Only the borrower ends a loan, so a limit holds however late a message is. Until the step has started, the loan takes
-- up a start of each of its rates, and their periods count from when the lender hears of that.
--
-- So a loan to a partition that is away would keep its slots from the others. If the relay finds a partition slow, its
-- loan waits at the head of the line. If that lasts, the loan steps aside, and joins the line again afterwards.
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local cooling = require('lib.steps.cooling')
local gates = require('lib.steps.gates')
local keys = require('declared.keys')
local lines = require('lib.steps.lines')
local outbox = require('lib.partitions.outbox')
local positions = require('lib.core.positions')
local steps = require('lib.steps.steps')

local lender = {}

-- Stands for a queue in the keys of lines. No queue can have this name.
local QUEUE = '~loans'
local REMIND, PER_CALL = 5000, 50
local SLOW_PAUSE, AWAY_AFTER, ASIDE_FOR = 50, 1000, 2000

local function partition_of(id) return string.match(id, '^%d+') end

local function load(id)
  local json = redis.call('HGET', keys.loans(), id)
  return json and cjson.decode(json)
end

local function save(loan) redis.call('HSET', keys.loans(), loan.id, cjson.encode(loan)) end

local function tell(loan, kind, said) outbox.send(tonumber(partition_of(loan.id)), kind, loan.id, loan.ref, said) end

local function answer(loan)
  tell(loan, 'answer', true)
  redis.call('ZADD', keys.loans_due(), clock.now + REMIND, loan.id)
end

local function grant(loan)
  for _, gate in ipairs(loan.gates) do
    if gate.limit.cooling then
      cooling.pace(gate.id)
    else
      redis.call('SADD', keys.slots(gate.id), loan.id)
    end
  end
  save(loan)
  answer(loan)
end

-- Grant the loan, or put it in the line of a gate that is closed.
local function admit(loan, has_waited)
  local gate, look_at = gates.first_closed(loan.gates, has_waited)
  if not gate then return grant(loan) end
  lines.join(loan, gate.id, look_at, true)
  save(loan)
  if loan.gates[2] then tell(loan, 'held', gate.limit.what) end
end

local function free(loan, gate)
  if redis.call('SREM', keys.slots(gate.id), loan.id) == 0 then return end
  if gate.limit.rate then gates.count_start(gate) end
  redis.call('ZADD', keys.gates(QUEUE), 'XX', 'LT', clock.timers, gate.id)
end

-- A step that `waits` joins a line. One that `tries` or `passes` is answered at once, and the last is ahead of lines.
function lender.on_borrow(id, ref, tenant, terms, manner)
  local loan = load(id)
  if loan then return not (loan.gate or loan.is_aside) and answer(loan) end
  loan = { run = 'loan', id = id, queue = QUEUE, ref = ref, tenant = tenant or nil, gates = {} }
  for i, term in ipairs(cjson.decode(terms)) do
    local gate, what, concurrency, rate, per, is_cooling = unpack(term)
    local limit = { what = what, concurrency = concurrency, rate = rate, per = per, cooling = is_cooling }
    loan.gates[i] = { id = gate, limit = limit }
  end
  if manner == 'waits' then return admit(loan) end
  if gates.first_closed(loan.gates, manner == 'passes') then return tell(loan, 'answer', false) end
  grant(loan)
end

function lender.on_started(id)
  local loan = load(id)
  for _, gate in ipairs(loan and loan.gates or {}) do
    if gate.limit.rate then free(loan, gate) end
  end
end

-- Its step may have started, and the news of that may still be on its way.
function lender.on_repay(id)
  local loan = load(id)
  if not loan then return end
  if loan.gate then lines.leave(loan) end
  for _, gate in ipairs(loan.gates) do
    free(loan, gate)
  end
  redis.call('HDEL', keys.loans(), id)
  redis.call('ZREM', keys.loans_due(), id)
end

local function serve_line(gate, stalls)
  local id = select(2, steps.split(redis.call('ZRANGE', lines.key(QUEUE, gate), 0, 0)[1] or 'loan:-'))
  local loan = load(id)
  if not loan or loan.gate ~= gate then return lines.leave({ run = 'loan', id = id, queue = QUEUE, gate = gate }) end
  for _, own in ipairs(loan.gates) do
    local look_at = own.id == gate and gates.closed_until(own)
    if look_at then return redis.call('ZADD', keys.gates(QUEUE), look_at, gate) end
  end
  local stall = stalls[partition_of(id)]
  if stall and stall < AWAY_AFTER then return redis.call('ZADD', keys.gates(QUEUE), clock.timers + SLOW_PAUSE, gate) end
  redis.call('ZADD', keys.gates(QUEUE), clock.timers, gate)
  lines.leave(loan)
  if not stall then return admit(loan, true) end
  loan.is_aside = true
  save(loan)
  redis.call('ZADD', keys.loans_due(), clock.now + ASIDE_FOR, id)
end

local function look_after(id, stalls)
  if stalls[partition_of(id)] then return redis.call('ZADD', keys.loans_due(), clock.now + ASIDE_FOR, id) end
  local loan = load(id)
  if loan and not loan.is_aside then return answer(loan) end
  redis.call('ZREM', keys.loans_due(), id)
  if not loan then return end
  loan.is_aside = nil
  admit(loan)
end

-- The milliseconds until it has something to do.
function lender.next_due()
  if call.partition ~= outbox.FIRST then return math.huge end
  local gate, loan = positions.score(keys.gates(QUEUE), 0), positions.score(keys.loans_due(), 0)
  return math.min((gate or math.huge) - clock.timers, (loan or math.huge) - clock.now)
end

-- Grant the loans whose turn has come, and ask whether those that have been out for a while are still needed.
---@param stalls table<string, integer>
function lender.serve(stalls)
  if call.partition ~= outbox.FIRST then return end
  for _ = 1, PER_CALL do
    local gate = redis.call('ZRANGEBYSCORE', keys.gates(QUEUE), '-inf', clock.timers, 'LIMIT', 0, 1)[1]
    if not gate then break end
    serve_line(gate, stalls)
  end
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', keys.loans_due(), '-inf', clock.now, 'LIMIT', 0, PER_CALL)) do
    look_after(id, stalls)
  end
end

return lender
