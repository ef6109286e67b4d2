module weft.core;
import weft.prelude.standard;

namespace weft {
namespace {

template <std::derived_from<std::exception> StandardBase>
class Thrown final : public Error, public StandardBase {
public:
  explicit Thrown(Status status) : Error{std::move(status)} {}
  [[nodiscard]] const char* what() const noexcept override { return text(); }
};

[[noreturn]] void raise(Status status) {
  if (status.code() == ErrorCode::out_of_memory)
    throw Thrown<std::bad_alloc>{std::move(status)};
  throw Thrown<std::exception>{std::move(status)};
}

} // namespace

void Status::throw_if_failed() const {
  if (!ok())
    raise(*this);
}

Error::Error(Status status) : status_{std::make_shared<const Status>(std::move(status))} {}

Error::~Error() = default;

Error::operator const std::exception&() const noexcept { return *dynamic_cast<const std::exception*>(this); }

namespace detail {

Status current_exception_status() {
  try {
    throw;
  } catch (const Error& error) {
    return error.status();
  } catch (const std::bad_alloc& error) {
    return {ErrorCode::out_of_memory, error.what()};
  } catch (const std::exception& error) {
    return {ErrorCode::exception, error.what()};
  } catch (...) {
    return {ErrorCode::exception, "an exception that is not a std::exception"};
  }
}

std::string MessageField::text() const {
  switch (kind_) {
  case Kind::signed_integer: return std::to_string(integer_);
  case Kind::unsigned_integer: return std::to_string(size_);
  case Kind::real: return detail::format("{}", real_);
  case Kind::address: return detail::format("{}", data_);
  case Kind::text: return {static_cast<const char*>(data_), size_};
  case Kind::printable: return print_(data_);
  case Kind::indices: break;
  }
  std::string list;
  for (const Index value : std::span{static_cast<const Index*>(data_), size_})
    list += (list.empty() ? "" : ",") + std::to_string(value);
  return "(" + list + ")";
}

std::string message(std::string_view pattern, std::initializer_list<MessageField> fields) {
  std::string text;
  for (const MessageField& field : fields) {
    const std::size_t slot = pattern.find("{}");
    if (slot == std::string_view::npos)
      break;
    text.append(pattern.substr(0, slot)).append(field.text());
    pattern.remove_prefix(slot + 2);
  }
  return text.append(pattern);
}

void throw_error(ErrorCode code, const char* pattern, std::initializer_list<MessageField> fields) {
  raise({code, message(pattern, fields)});
}

} // namespace detail
} // namespace weft
