-- Serve several calls of one script, whose own part is `serve`, so that they share the cost of setting it up.
-- ALL holds each call's number of arguments, and then those. A call that fails spares the others.
local replies, at = {}, 1
while at <= #ALL do
  ARGV = {}
  for i = 1, tonumber(ALL[at]) do ARGV[i] = ALL[at + i] end
  at = at + #ARGV + 1
  args = cjson.decode(ARGV[1])
  for _, forget in ipairs(between_calls) do forget() end
  local served, reply = pcall(serve)
  replies[#replies + 1] = served and reply or {err = 'ERR ' .. tostring(type(reply) == 'table' and reply.err or reply)}
end
return replies
