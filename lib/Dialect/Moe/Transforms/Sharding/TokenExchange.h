//===- TokenExchange.h - Tokens to their experts' ranks ---------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_TOKENEXCHANGE_H
#define MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_TOKENEXCHANGE_H

#include "mlir/IR/Builders.h"
#include "moe/Dialect/Moe/IR/Moe.h"

namespace mlir::moe {

/// All-to-all dispatch: a dispatch whose experts are the ranks.
///
/// In the exact form a token goes only to the ranks that need it, and the hosts
/// wait to learn how many rows that makes. In the fixed form every token goes
/// to every rank, so the token counts say it all. A rank that a token does not
/// need answers with zeros, so the two forms give the same sums.
class TokenExchange {
public:
  struct Options {
    /// The token count of each rank.
    ValueRange rankTokens;
    /// Null if every rank holds a part of every expert.
    Value placement;
    /// The fixed form is for when no rank has more tokens than this.
    int64_t fixedCapacity;
  };

  /// Sends the input of `dispatch`, from just before it.
  TokenExchange(DispatchOp dispatch, const Options &options);

  Value getReceivedTokens() const { return receivedTokens; }

  /// Sends another value of each token the same way, from just before `user`.
  Value send(Value tokens, Operation *user);

  /// Takes a combine of received tokens, and makes its users see the sum over
  /// all ranks, for this rank's tokens.
  void sendBack(CombineOp combine);

private:
  void countRows(ImplicitLocOpBuilder &b, Value ids, Value isFixed,
                 ValueRange rankTokens);

  Value plan, ones, receivedTokens;
  /// The rows that go to each rank, and that come from each.
  ValueRange outgoing, incoming;
};

} // namespace mlir::moe

#endif // MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_TOKENEXCHANGE_H
