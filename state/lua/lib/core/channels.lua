-- Hints to whoever listens. Listeners also poll, so a user without channel rights loses only speed.
local call = require('lib.core.call')
local keys = require('declared.keys')
local meta = require('lib.core.meta')

local channels = {}

local CANDIDATES = 5
-- A cluster would pass an ordinary message to every node.
local PUBLISH = call.layout and 'SPUBLISH' or 'PUBLISH'

local announced, woken = {}, {}

function channels.announce(channel)
  if announced[channel] then return end
  announced[channel] = true
  redis.pcall(PUBLISH, channel, '')
end

-- Returns how many heard it.
function channels.tell(channel, message) return tonumber(redis.pcall(PUBLISH, channel, message)) or 0 end

-- Wake one idle process of an RQ queue, which knows the handler if one is named. Returns whether there was one.
function channels.wake_idle(origin, handler)
  local question = origin .. ' ' .. (handler or '')
  if woken[question] ~= nil then return woken[question] end
  woken[question] = false
  for _, holder in ipairs(redis.call('SRANDMEMBER', keys.idle(origin), CANDIDATES)) do
    local able = not handler or meta.setting(keys.holder(holder), 'can:' .. handler)
    if able or redis.call('EXISTS', keys.holder(holder)) == 0 then
      redis.call('SREM', keys.idle(origin), holder)
      if redis.pcall(PUBLISH, keys.wake(holder), '') == 1 then
        woken[question] = true
        break
      end
    end
  end
  return woken[question]
end

-- The first release's workers never list themselves as idle, so all are told if no listed process hears.
function channels.wake(origin, handler)
  if not channels.wake_idle(origin, handler) then channels.announce(keys.wake(origin)) end
end

function channels.wake_all()
  for _, queue in ipairs(redis.call('SMEMBERS', keys.queues())) do
    channels.announce(keys.wake(string.sub(queue, #keys.queue('') + 1)))
  end
end

return channels
