import java.lang.invoke.MethodHandles;
import java.nio.file.*;
import java.util.function.LongUnaryOperator;

// The thread "early" runs only methods of Early, which are then unloaded. The thread "late" runs only Late's.
class Phases {
    static volatile long sum;

    public static class Early implements LongUnaryOperator {
        public long applyAsLong(long s) { for (int i = 0; i < 2000; i++) s = (s * 31 + i) % 1009 ^ s >> 3; return s; }
    }

    public static class Late implements LongUnaryOperator {
        public long applyAsLong(long s) { for (int i = 0; i < 2000; i++) s = s * 7 + i; return s; }
    }

    static final LongUnaryOperator[] kept = new LongUnaryOperator[100];

    // Each copy of the class is compiled by itself.
    static void phase(String name, String file, int milliseconds) throws Exception {
        byte[] code = Files.readAllBytes(Path.of(file));
        for (int i = 0; i < kept.length; i++) {
            Class<?> copy = MethodHandles.lookup().defineHiddenClass(code, true).lookupClass();
            kept[i] = (LongUnaryOperator) copy.getConstructor().newInstance();
        }
        Thread thread = new Thread(() -> {
            for (long end = System.nanoTime() + milliseconds * 1000000L; System.nanoTime() < end; )
                for (LongUnaryOperator each : kept) sum += each.applyAsLong(sum);
        }, name);
        thread.start();
        thread.join();
    }

    public static void main(String[] arguments) throws Exception {
        phase("early", "Phases$Early.class", 500);
        // JDK 17 frees a method only in the second sweep after it was unloaded.
        for (int milliseconds : new int[] {50, 50, 700}) {
            java.util.Arrays.fill(kept, null);
            System.gc();
            Thread.sleep(100);
            phase("late", "Phases$Late.class", milliseconds);
        }
    }
}
