// A consumer that forgets to wait for its producer. It passes by luck, because the host dawdles between the two.
// On the host preset, WEFT_EMULATION_SEED=1 makes it fail.
#include <chrono>
#include <exception>
#include <iostream>
#include <thread>
import weft;

int main() try {
  const weft::Stream producer;
  const weft::Stream consumer;
  weft::Tensor<int, 1> value{weft::Extent{1}};
  int early = 0;
  for (int round = 1; round <= 20; ++round) {
    weft::fill_tensor(producer, value, [round](const auto&) { return round; });
    std::this_thread::sleep_for(std::chrono::milliseconds{2});
    // Missing: producer.record(event); consumer.wait(event);
    early += weft::to_host(consumer, value)[0] != round;
    producer.synchronize();
  }
  std::cout << (early > 0 ? "the consumer read too early\n" : "passed, by luck\n");
  return early > 0 ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
