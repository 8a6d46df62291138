-- Errors that name the source file and line.
local call = require('lib.core.call')

local errors = {}

local function source_of(line)
  local source
  for first, file in string.gmatch(call.sources, '(%d+) (%S+)') do
    if tonumber(first) <= line then source = file .. ':' .. (line - first + 1) end
  end
  return source
end

-- A handler for xpcall. It runs on top of the stack that failed, which is how it finds a failed command's line.
function errors.describe(problem)
  local text = tostring(type(problem) == 'table' and problem.err or problem)
  if string.find(text, '^PERDURE_') then return text end
  local line, rest = string.match(text, '^[^:]*:(%d+): (.*)$')
  -- Redis has no debug library, but `error` adds the position of any level.
  for level = 3, 5 do
    line = line or string.match(select(2, pcall(error, '', level)) or '', ':(%d+): $')
  end
  local source = line and source_of(tonumber(line))
  return (rest and 'ERR ' .. rest or text) .. (source and ' (' .. source .. ')' or '')
end

-- For work that must go on when one item is damaged. Returns the error, if there was one.
function errors.catch(work)
  local succeeded, problem = xpcall(work, errors.describe)
  return not succeeded and problem or nil
end

return errors
