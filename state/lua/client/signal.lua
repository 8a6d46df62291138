#!lua
-- Give a signal to the wait that has listened longest for it, or keep it until its run ends.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local memos = require('lib.steps.memos')
local meta = require('lib.core.meta')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local signals = require('lib.runs.signals')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

local MOST_KEPT = 1000

---@param run Run
local function find_waiter(run, name)
  while not budget.is_spent() do
    local ref = signals.next_listener(run, name)
    if not ref then return end
    local run_id, operation_id = steps.split(ref)
    local waiter, memo = runs.load(run_id), memos.load(run_id, operation_id)
    if waiter and not waiter.status and memo and not memo.entry and not (memo.due and memo.due <= clock.timers) then
      return waiter, operation_id, memo
    end
    budget.spend(4)
  end
  call.again()
end

---@param args client.signal
---@return 'ok'|'duplicate'|'missing'|'ended'|'full'
return function(args)
  local run = runs.load_answering(args.run or redis.call('GET', keys.session(args.session)) or '')
  if args.run and not run then return 'missing' end
  -- A sender that has no key is still recognised for a while, in case its request is sent again.
  local seen = args.key and keys.signal_keys(run and run.session or args.session)
  local first = seen and redis.call('HGET', seen, args.key) or redis.call('GET', keys.sent(args.token))
  if first then return first == args.token and 'ok' or 'duplicate' end
  if run and run.status then return 'ended' end

  local owner, signal = run and run.id or args.session, args.name .. call.payload(args.payload)
  local waiter, operation_id, memo
  if run then
    waiter, operation_id, memo = find_waiter(run, args.name)
  end
  if not waiter and signals.count(owner) >= MOST_KEPT then return 'full' end
  meta.stamp()
  if seen then
    redis.call('HSET', seen, args.key, args.token)
  else
    redis.call('SET', keys.sent(args.token), args.token, 'EX', 600)
  end
  if run then journal.record(run, { type = 'signalled' }, values.keep(run.session, args.label)) end
  if waiter and memo then
    signals.receive(waiter, operation_id, memo, signal)
    places.wake(waiter.id, memos.step_of(operation_id), 'inner')
  else
    redis.call('RPUSH', keys.signals(owner), signal)
  end
  return 'ok'
end
