#!lua flags=allow-oom
-- A process whose subscription has ended is probably dead, but may only be cut off. So before its lease runs out, it
-- loses only the steps that cannot become uncertain by that, be parked, or pass a limit of concurrency.
local clock = require('lib.core.clock')
local holders = require('lib.steps.holders')
local keys = require('declared.keys')
local recovery = require('lib.steps.recovery')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

---@param step Step
local function is_safe_to_repeat(step)
  if step.replay ~= 'safe' or step.lane or step.slots and #step.slots > 0 then return false end
  local few = step.inner and steps.if_few(assert(runs.load(step.run)))
  for _, nested in ipairs(few or {}) do
    if nested.parent == step.id and nested.place == 'running' and nested.replay ~= 'safe' then return false end
  end
  return few ~= nil or not step.inner
end

---@param args maintenance.take_back
---@return Released
return function(args)
  local holder, interrupted = args.holder, {}
  local is_quiet = clock.now < (tonumber(redis.call('HGET', keys.meta(), 'quiet_until')) or 0)
  if is_quiet or holders.subscribers(holder) ~= 0 or not holders.was_subscribed(holder) then
    return replies.Released({ interrupted = interrupted, more = false })
  end
  local only = { if_true = is_safe_to_repeat, passed = args.passed }
  local is_done = recovery.interrupt_held(holder, '+inf', 'lost', nil, interrupted, only)
  if is_done then redis.call('HDEL', keys.holder(holder), 'subscribed') end
  return replies.Released({ interrupted = interrupted, more = not is_done, passed = only.passed })
end
