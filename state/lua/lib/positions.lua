-- Paging through a sorted set that is scored by time. A position is a time in 14 digits, ':' and a member. It
-- stays good when that member has gone.
local function position(time, member)
  return string.format('%014.0f:%s', time, member)
end

-- Lua's own `<` follows the server's locale, and sorted sets do not.
local function precedes(left, right)
  for i = 1, math.min(#left, #right) do
    local a, b = string.byte(left, i), string.byte(right, i)
    if a ~= b then return a < b end
  end
  return #left < #right
end

local function count_before(index, bound)
  local low, high = 0, redis.call('ZCARD', index)
  while low < high do
    local middle = math.floor((low + high) / 2)
    local found = redis.call('ZRANGE', index, middle, middle, 'WITHSCORES')
    if precedes(position(found[2], found[1]), bound) then low = middle + 1 else high = middle end
  end
  return low
end

local function positions_of(scored)
  local positions = {}
  for i = 1, #scored, 2 do positions[#positions + 1] = position(scored[i + 1], scored[i]) end
  return positions
end

-- Oldest first.
local function positions_after(index, bound, count)
  local first = bound and count_before(index, bound .. ' ') or 0
  return positions_of(redis.call('ZRANGE', index, first, first + count - 1, 'WITHSCORES'))
end

-- Newest first.
local function positions_before(index, bound, count)
  local first = bound and redis.call('ZCARD', index) - count_before(index, bound) or 0
  return positions_of(redis.call('ZREVRANGE', index, first, first + count - 1, 'WITHSCORES'))
end

local function member_at(at)
  return string.sub(at, 16)
end
