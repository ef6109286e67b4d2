export module weft.core:error;
import weft.prelude.standard;

export namespace weft {

/// The kind of a failure. The list may grow.
enum class ErrorCode : std::uint8_t {
  success,
  invalid_argument, ///< A precondition does not hold.
  overflow,         ///< A count or an offset does not fit 64 bits.
  out_of_memory,    ///< The exception is also a `std::bad_alloc`.
  no_device,        ///< This is a GPU build, and the machine has no usable GPU.
  runtime,          ///< The GPU runtime refused a call.
  kernel_fault,     ///< A kernel crashed. On a real GPU, every later call fails too.
  exception,        ///< The user's code threw something other than a `weft::Error`.
  file,             ///< A file cannot be read, written or understood.
  check_failed,     ///< A test's check did not pass.
};

/// Success, or a failure as a value.
class [[nodiscard]] Status {
public:
  Status() = default;
  Status(ErrorCode code, std::string message) : code_{code}, message_{std::move(message)} {}

  [[nodiscard]] bool ok() const noexcept { return code_ == ErrorCode::success; }
  [[nodiscard]] ErrorCode code() const noexcept { return code_; }
  [[nodiscard]] const std::string& message() const noexcept { return message_; }

  /// Throws the `Error` that this status describes, unless it is a success.
  void throw_if_failed() const;

private:
  ErrorCode code_ = ErrorCode::success;
  std::string message_;
};

/// What weft throws. Every one can also be caught as a `std::exception`.
///
/// The standard base comes from the thrown type. If this class had one too, an out-of-memory error would
/// hold two, the second through `std::bad_alloc`, and `catch (const std::exception&)` would miss it.
class Error {
public:
  Error& operator=(const Error&) = delete;
  virtual ~Error();

  [[nodiscard]] virtual const char* what() const noexcept = 0;
  [[nodiscard]] ErrorCode code() const noexcept { return status_->code(); }
  [[nodiscard]] Status status() const { return *status_; }

  /// Lets code that takes a `std::exception`, such as Catch2's message matchers, take an `Error`.
  operator const std::exception&() const noexcept;

protected:
  explicit Error(Status status);
  Error(const Error&) = default;
  [[nodiscard]] const char* text() const noexcept { return status_->message().c_str(); }

private:
  std::shared_ptr<const Status> status_; // shared, because copying an exception must not throw
};

namespace detail {
/// Describes the exception that is being handled.
Status current_exception_status();
} // namespace detail

} // namespace weft
