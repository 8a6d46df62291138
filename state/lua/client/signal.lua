#!lua
-- Give a signal to the wait that has listened longest for it, or keep it in the mailbox of its run or its session.
local backlog = require('lib.core.backlog')
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local listeners = require('lib.runs.listeners')
local mailboxes = require('lib.runs.mailboxes')
local meta = require('lib.core.meta')
local runs = require('lib.runs.runs')
local signals = require('lib.runs.signals')
local values = require('lib.sessions.values')

---@param args client.signal
---@return 'ok'|'duplicate'|'missing'|'ended'|'full'
return function(args)
  local run = runs.load_answering(args.run or redis.call('GET', keys.session(args.session)) or '')
  if args.run and not run then return 'missing' end
  -- A sender that has no key is still recognised for a while, in case its request is sent again.
  local seen = args.key and keys.signal_keys(run and run.session or args.session)
  local first = seen and redis.call('HGET', seen, args.key) or redis.call('GET', keys.sent(args.token))
  if first then return first == args.token and 'ok' or 'duplicate' end
  -- A child's session has no next run.
  local addressee = run and (args.run or run.parent) and run
  if addressee and (addressee.status or addressee.stop and not runs.may_resume(addressee)) then return 'ended' end

  local owner = addressee and addressee.id or args.session
  -- It must not overtake the signals that are still being offered.
  local is_behind = run and backlog.has(run, 'offer_signals')
  local wait, is_unfinished
  if run and not (run.stop or is_behind) then
    wait, is_unfinished = listeners.take(run, args.name)
  end
  if is_unfinished then call.again() end
  if not wait and mailboxes.count(owner) >= mailboxes.MOST_KEPT then return 'full' end
  meta.stamp()
  if seen then
    redis.call('HSET', seen, args.key, args.token)
  else
    redis.call('SET', keys.sent(args.token), args.token, 'EX', 600)
  end
  if run then journal.record(run, { type = 'signalled' }, values.keep(run.session, args.label)) end
  local receipt = mailboxes.receipt(clock.next_stamp(), args.key)
  ---@type Signal
  local signal = { name = args.name, payload = call.payload(args.payload), mailbox = owner, receipt = receipt }
  if wait then
    signals.deliver(wait, signal)
  else
    mailboxes.append(signal)
  end
  if run and is_behind then backlog.add(run, { kind = 'offer_signals' }) end
  -- An idle session's journal does not show it, and retention must count from now.
  if not run and journal.head(owner) ~= '' then redis.call('HSET', keys.about(owner), 'signalled', clock.timers) end
  return 'ok'
end
