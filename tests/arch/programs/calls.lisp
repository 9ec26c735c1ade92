;; Short calls in turn, so that each new frame's record holds the return address of the call before.
(declaim (notinline leaf left right top))
(defun leaf (n) (logand (1+ (the fixnum n)) 255))
(defun left (n) (leaf n) n)
(defun right (n) (leaf n) n)
(defun top () (dotimes (n 30000000) (left n) (right n)))

;; What sb-perf writes, which Debian's SBCL is built without.
(defun write-map ()
  (with-open-file (map (format nil "/tmp/perf-~d.map" (sb-unix:unix-getpid)) :direction :output :if-exists :supersede)
    (dolist (name '(sb-kernel:two-arg-+ leaf left right top))
      (let ((code (sb-kernel:fun-code-header (fdefinition name))))
        (format map "~x ~x ~s~%" (sb-sys:sap-int (sb-kernel:code-instructions code))
                (sb-kernel:%code-text-size code) name)))))

(defun main () (write-map) (top))
