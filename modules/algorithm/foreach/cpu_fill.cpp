module weft.algorithm;
import weft.prelude.standard;

namespace weft {

RowTable::RowTable(Index length) : rows{capacity / length} {
  for (std::uint32_t at = 0, down = 0; down < rows; ++down)
    for (std::uint32_t across = 0; across < length; ++across, ++at) {
      row[at] = down;
      column[at] = across;
    }
}

} // namespace weft
