// Each MPI rank fills and compares its rows of a tensor. The merged result equals that of one process.
#include <mpi.h>

#include <exception>
#include <iostream>
#include <vector>
import weft;

namespace {

constexpr weft::Extent whole{1001, 300};

weft::Comparison<2> check_rows(weft::Index begin, weft::Index end) {
  const weft::Shard shard{whole, weft::Extent{begin, 0}};
  weft::Tensor<float, 2> expected{weft::Extent{end - begin, whole[1]}};
  weft::Tensor<float, 2> actual{expected.shape()};
  weft::fill_random(expected, weft::Normal{}, weft::Seed{7}, shard);
  weft::fill_tensor(actual, [right = expected.view(), begin](const auto& index) { // wrong in every 32nd row
    return right[index] + ((begin + index[0]) % 32 == 0 ? 1.0F : 0.0F);
  });
  return weft::compare(actual, expected, shard);
}

} // namespace

int main(int argc, char** argv) try {
  int rank = 0;
  int ranks = 1;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const auto own = check_rows(whole[0] * rank / ranks, whole[0] * (rank + 1) / ranks);
  std::vector<weft::Comparison<2>> parts(ranks);
  MPI_Gather(&own, sizeof own, MPI_BYTE, parts.data(), sizeof own, MPI_BYTE, 0, MPI_COMM_WORLD);
  MPI_Finalize();
  if (rank != 0)
    return 0;

  for (int other = 1; other < ranks; ++other)
    parts[0].merge(parts[other]);
  std::cout << parts[0].report();
  return parts[0].report() == check_rows(0, whole[0]).report() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
