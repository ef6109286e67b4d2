module weft.reference;
import weft.prelude.standard;
import weft.kernel;

namespace weft::detail {

DynamicOperand with_rank(DynamicOperand operand, std::size_t rank) {
  const std::size_t missing = rank - std::min(rank, operand.shape.size());
  operand.shape.insert(operand.shape.begin(), missing, 1);
  if (operand.values) {
    operand.values->shape = operand.shape;
    operand.values->strides.insert(operand.values->strides.begin(), missing, 0);
  }
  return operand;
}

DynamicOperand operand_of(const SharedReference& reference) {
  // Until an actual tensor says otherwise, a kernel on doubles keeps them from step to step.
  const DataType type = reference->model.own == OwnPrecision::doubles ? DataType::float64 : reference->model.kept_type;
  return {reference->shape(), {type}, reference->values.view(), reference};
}

OperandList::OperandList() = default;
OperandList::~OperandList() = default;

void OperandList::add_none() { operands_.emplace_back(); }
void OperandList::add(const DynamicView& values) { add({values.shape, {values.type.value()}, values}); }
void OperandList::add(const SharedReference& reference) { add(operand_of(reference)); }
void OperandList::add(DynamicOperand operand) { operands_.emplace_back(std::move(operand)); }

std::span<const OptionalOperand> OperandList::all() const { return operands_; }

} // namespace weft::detail
