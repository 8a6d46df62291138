#!lua flags=allow-oom
-- Pass deltas on to their sessions' readers. Nothing is stored. A reader ignores those of an attempt that has ended.
local call = require('lib.core.call')
local channels = require('lib.core.channels')
local keys = require('declared.keys')

---@param args worker.show
return function(args)
  local tell, payload, messages = channels.tell, call.payload, args.messages
  for i, session in ipairs(args.sessions) do
    tell(keys.live(session), payload(messages[i]))
  end
end
