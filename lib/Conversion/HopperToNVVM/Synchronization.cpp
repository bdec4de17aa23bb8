//===- Synchronization.cpp - Warp roles and the pipeline's barriers -------===//
//
// Each stage has two mbarriers. *Full* completes a phase when the stage's
// weights and rows have arrived, and *empty* when every warp that reads the
// stage, in the whole cluster, has released it.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

static void arrive(TileBuilder &b, Value barrier) {
  NVVM::MBarrierArriveOp::create(b, Type(), barrier, /*count=*/Value());
}

/// Returns the same place in the shared memory of another block of the cluster.
static Value inBlock(TileBuilder &b, Value pointer, Int rank) {
  return NVVM::MapaOp::create(
      b, b.pointerType(NVVM::NVVMMemorySpace::SharedCluster), pointer, rank);
}

static void fenceAsyncProxy(TileBuilder &b) {
  NVVM::FenceProxyOp::create(
      b, NVVM::ProxyKind::async_shared,
      b.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
}

static void synchronizeCluster(TileBuilder &b) {
  NVVM::ClusterArriveOp::create(b, /*aligned=*/UnitAttr());
  NVVM::ClusterWaitOp::create(b, /*aligned=*/UnitAttr());
}

static Replacement lowerPipeline(TileBuilder &b, PipelineOp op,
                                 Operands<PipelineOp> operands) {
  Value base = LLVM::AddressOfOp::create(
      b, b.pointerType(NVVM::NVVMMemorySpace::Shared), kSharedMemoryName);
  Pipeline pipeline(b, op.getType(), base);
  Schedule schedule = pipeline.schedule;
  int writers = 2 + (pipeline.type.copiesScales() ? kWarpSize : 0);
  if (pipeline.type.getGathers())
    writers = kWarpgroupSize +
              (pipeline.type.getWritesWeights() ? kWarpgroupSize : 1);
  int readers =
      (pipeline.type.copiesScales() ? kWarpgroupSize : kWarpsPerGroup) *
      schedule.getSubtiles() * schedule.getCluster();
  auto initialize = [&](Value barrier, int arrivals) {
    NVVM::MBarrierInitOp::create(b, barrier, b.i32(arrivals),
                                 /*predicate=*/Value());
  };

  Int thread = b.threadId();
  b.when(thread < schedule.stages, [&] {
    initialize(pipeline.fullBarrier(thread), writers);
    initialize(pipeline.emptyBarrier(thread), readers);
    if (schedule.pingPong)
      b.when(thread < schedule.consumers,
             [&] { initialize(pipeline.turnBarrier(thread), kWarpsPerGroup); });
    NVVM::FenceMbarrierInitOp::create(b);
  });
  b.when(thread < pipeline.layout.queueLength, [&] {
    LLVM::StoreOp::create(b, b.zero(b.getI64Type()),
                          pipeline.queueEntry(thread));
  });
  b.when(thread == kWarpSize, [&] {
    for (ValueRange map : operands.getPrefetch())
      NVVM::PrefetchOp::create(b, /*cacheLevel=*/nullptr,
                               /*evictPriority=*/nullptr, map.front(),
                               /*predicate=*/Value(), /*tensormap=*/true);
  });
  if (schedule.getCluster() > 1)
    synchronizeCluster(b);
  else
    NVVM::BarrierOp::create(b);
  return {base};
}

static Replacement lowerRoles(TileBuilder &b, RolesOp op, Operands<RolesOp>) {
  PipelineType pipeline = op.getPipeline().getType();
  Schedule schedule = pipeline.getSchedule();
  auto inlineRole = [&](Region &role, ValueRange arguments) {
    b.rewriter.inlineBlockBefore(&role.front(), b.getInsertionBlock(),
                                 b.getInsertionPoint(), arguments);
  };
  // The warpgroups start with equal shares of the registers. Where those are
  // scarce the loaders hand some on, though gathering many rows needs more.
  int consumers = schedule.consumers;
  bool movesRegisters =
      consumers == 2 || (pipeline.isPacked() && schedule.blocks > 2);
  auto roundDown = [](int registers) { return registers / 8 * 8; };
  int share =
      roundDown(kRegisters / (countThreads(schedule) * schedule.blocks));
  bool loadsManyRows =
      schedule.rows > kMmaWeightRows &&
      (pipeline.getGathers() || pipeline.getOddScaleBytes() != 0);
  int loaderRegisters = pipeline.getWritesWeights() ? 104
                        : loadsManyRows             ? 56
                                                    : 40;
  int consumerRegisters =
      roundDown(share + (share - loaderRegisters) / consumers);

  Int warp = b.warpId();
  auto loaders = [&] {
    if (movesRegisters)
      NVVM::SetMaxRegisterOp::create(b, loaderRegisters,
                                     NVVM::SetMaxRegisterAction::decrease);
    if (pipeline.getGathers())
      return inlineRole(op.getLoaders().front(), {});
    for (size_t index = 0; index < op.getLoaders().size(); ++index)
      b.when(warp == index, [&] {
        auto inlineLoader = [&] { inlineRole(op.getLoaders()[index], {}); };
        if (index >= 2)
          return inlineLoader();
        b.when(NVVM::ElectSyncOp::create(b, b.getI1Type(), Value()),
               inlineLoader);
      });
  };
  b.when(warp < kWarpsPerGroup, loaders, [&] {
    if (movesRegisters)
      NVVM::SetMaxRegisterOp::create(b, consumerRegisters,
                                     NVVM::SetMaxRegisterAction::increase);
    inlineRole(op.getConsumer(), Value(b.consumerId()));
  });
  // No block may leave while another can still signal its barriers.
  if (schedule.getCluster() > 1)
    synchronizeCluster(b);
  return {};
}

static Replacement lowerAcquire(TileBuilder &b, AcquireOp op,
                                Operands<AcquireOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Int position = b(operands.getIndex().front());
  b.wait(pipeline.emptyBarrier(position), pipeline.phase(position) ^ 1,
         pipeline.schedule.getCluster() > 1);
  return {};
}

static Replacement lowerAwait(TileBuilder &b, AwaitOp op,
                              Operands<AwaitOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Int position = b(operands.getIndex().front());
  b.wait(pipeline.fullBarrier(position), pipeline.phase(position),
         pipeline.schedule.getCluster() > 1);
  // cp.async writes through the generic proxy, but wgmma reads through the
  // asynchronous one.
  if (pipeline.type.getGathers())
    fenceAsyncProxy(b);
  return {};
}

static Replacement lowerRelease(TileBuilder &b, ReleaseOp op,
                                Operands<ReleaseOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Value barrier = pipeline.emptyBarrier(b(operands.getIndex().front()));
  int cluster = pipeline.schedule.getCluster();
  // Packed weights are read by each lane, and not only by the warp's mma.
  if (pipeline.type.isPacked() && !pipeline.type.copiesScales())
    NVVM::SyncWarpOp::create(b, b.i32(-1));
  // Plain reads of a stage must be released to the cluster. An mma's reads have
  // ended by its wait. A releasing arrival would wait for global memory too.
  if (cluster > 1 && pipeline.type.getFormat())
    NVVM::FenceSyncRestrictOp::create(b, NVVM::MemOrderKind::RELEASE);
  auto tell = [&](Int rank) {
    if (cluster == 1)
      return arrive(b, barrier);
    NVVM::MBarrierArriveOp::create(
        b, Type(), inBlock(b, barrier, rank), /*count=*/Value(),
        NVVM::MemScopeKind::CLUSTER, /*relaxed=*/true);
  };
  // Each lane reads scales that a plain copy will overwrite, and racecheck
  // credits only a lane's own arrival.
  if (pipeline.type.copiesScales()) {
    for (int rank = 0; rank < cluster; ++rank)
      tell(b.i32(rank));
    return {};
  }
  Int lane = b.laneId();
  b.when(lane < cluster, [&] { tell(lane); });
  return {};
}

static Replacement lowerPublish(TileBuilder &b, PublishOp op,
                                Operands<PublishOp> operands) {
  arrive(
      b,
      getPipeline(b, op, operands).fullBarrier(b(operands.getIndex().front())));
  return {};
}

static Replacement lowerTakeTurn(TileBuilder &b, TakeTurnOp op,
                                 Operands<TakeTurnOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Int ordinal = b(operands.getIndex().front());
  // For the first tile this wraps round to parity 1, which passes at once.
  b.wait(pipeline.turnBarrier(ordinal),
         (ordinal - 1) / pipeline.schedule.consumers % 2);
  return {};
}

static Replacement lowerPassTurn(TileBuilder &b, PassTurnOp op,
                                 Operands<PassTurnOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Value barrier = pipeline.turnBarrier(b(operands.getIndex().front()) + 1);
  b.when(b.laneId() == 0, [&] { arrive(b, barrier); });
  return {};
}

/// An entry of the queue holds an ordinal above its tile. Being one word, it
/// needs no barrier and no fence.
constexpr int64_t kOrdinalUnit = int64_t{1} << 32;

static Replacement lowerAnnounceTile(TileBuilder &b, AnnounceTileOp op,
                                     Operands<AnnounceTileOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Int ordinal = b(operands.getOrdinal().front());
  Int entry =
      ordinal.toI64() * kOrdinalUnit + b(operands.getTile().front()).toI64();
  int cluster = pipeline.schedule.getCluster();
  for (int rank = 0; rank < cluster; ++rank) {
    Value address = pipeline.queueEntry(ordinal);
    if (cluster > 1)
      address = inBlock(b, address, b.i32(rank));
    LLVM::StoreOp::create(b, entry, address, SharedLayout::kBarrierBytes,
                          /*isVolatile=*/true);
  }
  return {};
}

static Replacement lowerNextTile(TileBuilder &b, NextTileOp op,
                                 Operands<NextTileOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Int ordinal = b(operands.getIndex().front());
  Value address = pipeline.queueEntry(ordinal);
  auto loop = scf::WhileOp::create(
      b, b.getI32Type(), ValueRange(),
      [&](OpBuilder &, Location, ValueRange) {
        Int entry = b(LLVM::LoadOp::create(b, b.getI64Type(), address,
                                           SharedLayout::kBarrierBytes,
                                           /*isVolatile=*/true));
        Int isStale = (entry / kOrdinalUnit).toI32() != ordinal;
        scf::ConditionOp::create(b, isStale, Value(entry.toI32()));
      },
      [&](OpBuilder &, Location, ValueRange) {
        // Polling competes with the tensor cores for shared memory.
        constexpr int kPauseNanoseconds = 100;
        NVVM::NanosleepOp::create(b, b.i32(kPauseNanoseconds));
        scf::YieldOp::create(b);
      });
  return {loop.getResult(0)};
}

void hopper::populateSynchronizationPatterns(RewritePatternSet &patterns,
                                             const TypeConverter &converter) {
  addLowering(patterns, converter, lowerPipeline);
  addLowering(patterns, converter, lowerRoles);
  addLowering(patterns, converter, lowerAcquire);
  addLowering(patterns, converter, lowerAwait);
  addLowering(patterns, converter, lowerRelease);
  addLowering(patterns, converter, lowerPublish);
  addLowering(patterns, converter, lowerTakeTurn);
  addLowering(patterns, converter, lowerPassTurn);
  addLowering(patterns, converter, lowerAnnounceTile);
  addLowering(patterns, converter, lowerNextTile);
}
