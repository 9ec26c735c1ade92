import java.util.*;
import java.util.regex.Pattern;
import java.util.stream.*;

/** Formats, groups and sorts records for so many seconds. */
public class Service {
    public static void main(String[] arguments) {
        long end = System.nanoTime() + Long.parseLong(arguments[0]) * 1_000_000_000L;
        Pattern digits = Pattern.compile("[1-5]+\\d");
        while (System.nanoTime() < end) {
            Map<String, List<String>> groups = IntStream.range(0, 20000)
                .mapToObj(i -> String.format("user %d", i * 7919 % 20011))
                .collect(Collectors.groupingBy(name -> digits.matcher(name).replaceAll("x"), TreeMap::new, Collectors.toList()));
            groups.values().forEach(names -> names.sort(Comparator.comparing(String::length).thenComparing(name -> name)));
        }
    }
}
